openapi: 3.0.3
info:
  title: Ferry
  version: "1"
  description: >-
    What Ferry adds to OpenStack's Compute API. x-role is the least role that a route needs. Hosts' names
    are shown to administrators alone. Later releases add routes and fields, and remove none.
servers: [{url: /ferry/v1}]
security: [{token: []}]
paths:
  /openapi.yaml:
    get:
      summary: This description.
      x-role: reader
      responses:
        "200": {description: OK, content: {application/yaml: {schema: {type: string}}}}
        default: {$ref: "#/components/responses/Error"}
  /servers:
    get:
      summary: "Search the servers that the caller may see, newest first."
      x-role: reader
      parameters:
        - {name: search, in: query, schema: {type: string}, description: "A part of the name, or the whole id."}
        - {name: status, in: query, schema: {type: string}, description: "Nova's, in capitals."}
        - {name: host, in: query, schema: {type: string}, description: "For administrators."}
        - {name: limit, in: query, schema: {type: integer}, description: "At most 1000."}
        - {name: marker, in: query, schema: {type: string}, description: "The id of the last item of the page before."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [servers], properties: {servers: {type: array, items: {$ref: "#/components/schemas/ServerSummary"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/operations:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      summary: "List a server's operations, newest first and without their steps."
      x-role: reader
      parameters:
        - {name: limit, in: query, schema: {type: integer}, description: "At most 1000."}
        - {name: marker, in: query, schema: {type: string}, description: "The request id of the last item of the page before."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [operations], properties: {operations: {type: array, items: {$ref: "#/components/schemas/Operation"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/operations/{request}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      - {name: request, in: path, required: true, schema: {type: string}}
    get:
      summary: Show the progress of the operation that a request started.
      x-role: reader
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [operation], properties: {operation: {$ref: "#/components/schemas/Operation"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /servers/dry-run:
    post:
      summary: "Say where a new server would go and why, and change nothing."
      x-role: member
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ServerOptions"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [plan], properties: {plan: {$ref: "#/components/schemas/ServerPlan"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/moves:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Start a resize or, as an administrator, a migration."
      x-role: member
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/MoveOptions"}}}}
      responses:
        "202": {description: Accepted}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/moves/dry-run:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Say what a move would do, and change nothing."
      x-role: member
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/MoveOptions"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [plan], properties: {plan: {$ref: "#/components/schemas/MovePlan"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /moves:
    get:
      summary: "List moves, newest first."
      x-role: reader
      parameters:
        - {name: server, in: query, schema: {type: string}, description: A server's id.}
        - {name: host, in: query, schema: {type: string}, description: The source or the destination; for administrators.}
        - {name: status, in: query, schema: {type: string}, description: That of Nova's migration record.}
        - {name: limit, in: query, schema: {type: integer}, description: At most 1000.}
        - {name: marker, in: query, schema: {type: string}, description: The id of the last item of the page before.}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [moves], properties: {moves: {type: array, items: {$ref: "#/components/schemas/Move"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /moves/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      summary: Show a move with its operations.
      x-role: reader
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [move], properties: {move: {$ref: "#/components/schemas/Move"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /moves/{id}/cancel:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: Undo a move that has not yet started the guest on its destination.
      x-role: member
      responses:
        "202": {description: Accepted}
        default: {$ref: "#/components/responses/Error"}
  /events:
    get:
      summary: "Follow operations as server-sent events. Each event is named operation, and its data is the whole Operation, sent again whenever it changes."
      x-role: reader
      parameters:
        - {name: server, in: query, schema: {type: string}, description: Follow this server alone.}
        - {name: after, in: query, schema: {type: integer}, description: "The last id received, as in the header Last-Event-ID; 0 replays everything. Events may then repeat, but none is missed."}
      responses:
        "200": {description: OK, content: {text/event-stream: {schema: {$ref: "#/components/schemas/Operation"}}}}
        default: {$ref: "#/components/responses/Error"}
  /audit:
    get:
      summary: "Export the audit log as JSON lines, oldest first."
      x-role: admin
      parameters:
        - {name: after, in: query, schema: {type: integer}, description: The id of the last entry that is not wanted.}
        - {name: since, in: query, schema: {type: string}, description: A time in ISO 8601.}
        - {name: before, in: query, schema: {type: string}, description: A time in ISO 8601.}
        - {name: user_id, in: query, schema: {type: string}}
        - {name: user_name, in: query, schema: {type: string}}
        - {name: project_id, in: query, schema: {type: string}}
        - {name: subject, in: query, schema: {type: string}, description: The id of the thing acted on.}
        - {name: outcome, in: query, schema: {type: string}, description: "done, refused, failed or unknown."}
        - {name: last, in: query, schema: {type: integer}, description: Keep only so many of the newest entries.}
      responses:
        "200": {description: OK, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/AuditEntry"}}}}
        default: {$ref: "#/components/responses/Error"}
  /hosts:
    get:
      summary: List hosts.
      x-role: admin
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [hosts], properties: {hosts: {type: array, items: {$ref: "#/components/schemas/Host"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /hosts/{name}:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
    get:
      summary: Show a host.
      x-role: admin
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [host], properties: {host: {$ref: "#/components/schemas/Host"}, traits: {type: array, items: {type: string}}, capabilities: {type: array, items: {type: string}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /hosts/{name}/traits/{trait}:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
      - {name: trait, in: path, required: true, schema: {type: string}}
    put:
      summary: "Give a host a trait whose name starts with CUSTOM_."
      x-role: admin
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Error"}
    delete:
      summary: "Take a custom trait away."
      x-role: admin
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Error"}
  /quotas/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      summary: "List a project's quotas, or for the id default the limits of projects that have none of their own."
      x-role: reader
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [quotas], properties: {quotas: {type: array, items: {$ref: "#/components/schemas/Quota"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
    put:
      summary: "Set the limits that the body names."
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/QuotaChange"}}}}
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Error"}
  /capacity/zones:
    get:
      summary: "Count the hosts of each zone."
      x-role: admin
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [zones], properties: {zones: {type: array, items: {$ref: "#/components/schemas/Zone"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /capacity/hosts:
    get:
      summary: "Search hosts, with their overcommit limits."
      x-role: admin
      parameters:
        - {name: name, in: query, schema: {type: string}, description: "A whole name."}
        - {name: search, in: query, schema: {type: string}, description: "A part of a name."}
        - {name: zone, in: query, schema: {type: string}, description: "A zone's name."}
        - {name: state, in: query, schema: {type: string}, description: "down or disabled."}
        - {name: limit, in: query, schema: {type: integer}, description: "At most 1000."}
        - {name: marker, in: query, schema: {type: string}, description: "The name of the last item of the page before."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [hosts], properties: {hosts: {type: array, items: {$ref: "#/components/schemas/HostCapacity"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /doctor:
    post:
      summary: "Compare the database with the hosts, and repair if asked."
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Examination"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [diagnosis], properties: {diagnosis: {$ref: "#/components/schemas/Diagnosis"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /scheduler/case:
    get:
      summary: Write the hosts and one request as a case for `ferry scheduler simulate`.
      x-role: admin
      parameters:
        - {name: server, in: query, schema: {type: string}, description: "A server's id, for a move."}
        - {name: flavor, in: query, schema: {type: string}, description: A flavor's id.}
        - {name: image, in: query, schema: {type: string}, description: "An image's id, for a new server."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [case], properties: {case: {type: object}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /fleet/jobs:
    post:
      summary: Start a job.
      x-role: fleet
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/JobRequest"}}}}
      responses:
        "202": {description: Accepted, content: {application/json: {schema: {$ref: "#/components/schemas/Dispatch"}}}}
        default: {$ref: "#/components/responses/Error"}
    get:
      summary: List jobs.
      x-role: fleet
      parameters:
        - {name: limit, in: query, schema: {type: integer}, description: At most 1000.}
        - {name: marker, in: query, schema: {type: string}, description: The id of the last item of the page before.}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [jobs], properties: {jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /fleet/jobs/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      summary: Follow a job.
      x-role: fleet
      parameters:
        - {name: after, in: query, schema: {type: integer}, description: The last revision received.}
        - {name: wait, in: query, schema: {type: boolean}, description: "Hold the request, for up to 10 s, until there is news."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/JobProgress"}}}}
        default: {$ref: "#/components/responses/Error"}
  /fleet/jobs/{id}/overview:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      summary: "Show a job with the end of each target's output."
      x-role: fleet
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/JobOverview"}}}}
        default: {$ref: "#/components/responses/Error"}
  /fleet/jobs/{id}/output/{minion}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      - {name: minion, in: path, required: true, schema: {type: string}}
    get:
      summary: "Read a piece of what a job printed on a minion where it has ended."
      x-role: fleet
      parameters:
        - {name: stderr, in: query, schema: {type: boolean}}
        - {name: start, in: query, schema: {type: integer}, description: The bytes to skip.}
        - {name: limit, in: query, schema: {type: integer, maximum: 1048576}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/JobOutputPage"}}}}
        default: {$ref: "#/components/responses/Error"}
  /fleet/jobs/{id}/cancel:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: Cancel a job.
      x-role: fleet
      responses:
        "202": {description: Accepted}
        default: {$ref: "#/components/responses/Error"}
  /fleet/jobs/{id}/retry:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: Run a job again on the targets that did not succeed.
      x-role: fleet
      responses:
        "202": {description: Accepted, content: {application/json: {schema: {$ref: "#/components/schemas/Dispatch"}}}}
        default: {$ref: "#/components/responses/Error"}
  /fleet/minions:
    get:
      summary: List minions.
      x-role: fleet
      parameters:
        - {name: target, in: query, schema: {type: string}}
        - {name: target_type, in: query, schema: {type: string}}
        - {name: name, in: query, schema: {type: array, items: {type: string}}, description: "In place of a target. Unknown names, zones and aggregates are left out."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [minions], properties: {minions: {type: array, items: {$ref: "#/components/schemas/Minion"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /fleet/minions/{name}/labels:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
    post:
      summary: Change a minion's labels.
      x-role: fleet
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/LabelChange"}}}}
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Error"}
  /fleet/masters:
    get:
      summary: List masters.
      x-role: fleet
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [masters], properties: {masters: {type: array, items: {$ref: "#/components/schemas/Master"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /fleet/keys:
    get:
      summary: List minions' keys.
      x-role: fleet
      parameters:
        - {name: state, in: query, schema: {type: string, enum: [pending, accepted, rejected, denied]}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [keys], properties: {keys: {type: array, items: {$ref: "#/components/schemas/MinionKey"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /fleet/keys/accept:
    post:
      summary: Accept keys.
      x-role: fleet
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/KeyDecision"}}}}
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Error"}
  /fleet/keys/reject:
    post:
      summary: Reject keys.
      x-role: fleet
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/KeyDecision"}}}}
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Error"}
  /fleet/keys/delete:
    post:
      summary: Forget keys.
      x-role: fleet
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/KeyDecision"}}}}
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Error"}
  /fleet/tokens:
    post:
      summary: Make a token with which a minion enrols.
      x-role: fleet
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/EnrolmentRequest"}}}}
      responses:
        "201": {description: Created, content: {application/json: {schema: {$ref: "#/components/schemas/Enrolment"}}}}
        default: {$ref: "#/components/responses/Error"}
  /fleet/pillar:
    get:
      summary: List the pillar.
      x-role: fleet
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [pillar], properties: {pillar: {type: array, items: {$ref: "#/components/schemas/PillarEntry"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: Set an entry of the pillar.
      x-role: fleet
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/PillarEntry"}}}}
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Error"}
    delete:
      summary: Remove an entry of the pillar.
      x-role: fleet
      parameters:
        - {name: target, in: query, schema: {type: string}}
        - {name: key, in: query, schema: {type: string}}
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Error"}
  /fleet/scripts:
    post:
      summary: "Add a script, or a new version of one."
      x-role: fleet
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ScriptUpload"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [script], properties: {script: {$ref: "#/components/schemas/Script"}}}}}}
        default: {$ref: "#/components/responses/Error"}
    get:
      summary: List scripts.
      x-role: fleet
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [scripts], properties: {scripts: {type: array, items: {$ref: "#/components/schemas/Script"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /fleet/scripts/{name}:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
    get:
      summary: "Show a script, by NAME or NAME@VERSION."
      x-role: fleet
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [script], properties: {script: {$ref: "#/components/schemas/Script"}}}}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      summary: Remove a script.
      x-role: fleet
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Error"}
  /fleet/events:
    get:
      summary: Read the fleet's events.
      x-role: fleet
      parameters:
        - {name: after, in: query, schema: {type: integer}, description: The last id received.}
        - {name: wait, in: query, schema: {type: boolean}, description: "Hold the request, for up to 10 s, until there is news."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/FleetEvents"}}}}
        default: {$ref: "#/components/responses/Error"}
  /hosts/{name}/adoptions:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
    post:
      summary: "Make servers of a host's libvirt domains."
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/AdoptionOptions"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [adoptions], properties: {adoptions: {type: array, items: {$ref: "#/components/schemas/Adoption"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/evacuation:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Restart a server whose host has been forced down."
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/EvacuationOptions"}}}}
      responses:
        "202": {description: Accepted}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/console:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Attach to a server's serial port, and take it from whoever had it."
      x-role: member
      responses:
        "201": {description: Created, content: {application/json: {schema: {type: object, required: [session], properties: {session: {type: string}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/console/{session}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      - {name: session, in: path, required: true, schema: {type: string}}
    post:
      summary: "Type, or wait for output."
      x-role: member
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ConsoleExchange"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [console], properties: {console: {$ref: "#/components/schemas/ConsoleOutput"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /host-operations:
    get:
      summary: "List drains, restores and maintenances, newest first."
      x-role: admin
      parameters:
        - {name: limit, in: query, schema: {type: integer}, description: At most 1000.}
        - {name: marker, in: query, schema: {type: string}, description: The id of the last item of the page before.}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [host_operations], properties: {host_operations: {type: array, items: {$ref: "#/components/schemas/HostOperation"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: "Start one. If it runs commands on hosts, it needs the fleet role too."
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/HostRequest"}}}}
      responses:
        "202": {description: Accepted, content: {application/json: {schema: {type: object, required: [host_operation], properties: {host_operation: {$ref: "#/components/schemas/HostOperation"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /host-operations/dry-run:
    post:
      summary: "Say what one would do, and change nothing. Start the plan's request to run exactly the scripts that it shows."
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/HostRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [plan], properties: {plan: {$ref: "#/components/schemas/HostPlan"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /host-operations/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      summary: "Show one with its hosts and moves."
      x-role: admin
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [host_operation], properties: {host_operation: {$ref: "#/components/schemas/HostOperation"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /host-operations/{id}/pause:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Let what is under way end, and start no more."
      x-role: admin
      responses:
        "202": {description: Accepted}
        default: {$ref: "#/components/responses/Error"}
  /host-operations/{id}/resume:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Go on with one that is paused or has failed. If it runs commands on hosts, it needs the fleet role too."
      x-role: admin
      requestBody: {required: false, content: {application/json: {schema: {$ref: "#/components/schemas/Resumption"}}}}
      responses:
        "202": {description: Accepted}
        default: {$ref: "#/components/responses/Error"}
  /host-operations/{id}/cancel:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Stop one for good. Its hosts stay disabled."
      x-role: admin
      responses:
        "202": {description: Accepted}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    token: {type: apiKey, in: header, name: X-Auth-Token}
  responses:
    Error:
      description: A refusal or a failure, with its cause.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error: {type: object, properties: {code: {type: integer}, title: {type: string}, message: {type: string}}}
  schemas:
    Operation:
      description: Operation is the work that one request started on a server.
      type: object
      properties:
        request_id: {type: string}
        server_id: {type: string}
        action: {type: string, description: "action is the name of the instance action: create, resize, confirmResize and so on."}
        user_id: {type: string, description: "user_id is who asked for it: \"\" for Ferry itself, and resize.confirm_window for that timer."}
        user_name: {type: string, description: "user_name is given to administrators, within a move, for a user whom Ferry itself keeps."}
        state: {type: string, description: "state is doing or undoing, and in the end done, undone or superseded (by a delete)."}
        failure: {type: string, description: "failure gives the step, the host and the cause, once the operation has been turned back."}
        started_at: {type: string, format: date-time}
        finished_at: {type: string, format: date-time, nullable: true}
        steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
    ServerOptions:
      description: "ServerOptions describe a server to plan, in the terms of NewServer."
      type: object
      properties:
        flavor_id: {type: string}
        image_id: {type: string}
        availability_zone: {type: string}
        host: {type: string}
        hints: {type: object, additionalProperties: {type: array, items: {type: string}}}
    ServerPlan:
      description: ServerPlan is where a server would be built if it were created now.
      type: object
      properties:
        refusal: {type: string, description: refusal is set if no host fits.}
        passed: {type: integer, description: "passed counts the hosts that fit, and tally the others."}
        tally: {type: array, items: {$ref: "#/components/schemas/Count"}}
        hosts: {type: array, items: {$ref: "#/components/schemas/Verdict"}, description: "hosts is for administrators: those that fit, best first, and then the others."}
        host: {type: string}
    MoveOptions:
      description: MoveOptions describe a move to start or to plan.
      type: object
      properties:
        flavor_id: {type: string, description: "flavor_id makes it a resize. Without it, it is a migration, which is for administrators."}
        host: {type: string, description: "host names the destination, which is for administrators too."}
        no_force: {type: boolean, description: no_force undoes the move rather than cut the power of a guest that does not shut down in time.}
    MovePlan:
      description: MovePlan is what a move would do if it began now.
      type: object
      properties:
        refusal: {type: string, description: refusal is set if no host fits.}
        passed: {type: integer, description: "passed counts the hosts that fit, and tally the others."}
        tally: {type: array, items: {$ref: "#/components/schemas/Count"}}
        hosts: {type: array, items: {$ref: "#/components/schemas/Verdict"}, description: "hosts is for administrators: those that fit, best first, and then the others."}
        source: {type: string}
        destination: {type: string}
        same_host: {type: boolean}
        bytes: {type: integer, description: "bytes is what the source has to send, before zeros are left out and before the guest writes more."}
        off_seconds: {type: number, description: off_seconds leaves out the guest's own shutdown and boot.}
    Move:
      description: Move is a resize or a cold migration.
      type: object
      properties:
        id: {type: string}
        server_id: {type: string}
        server_name: {type: string}
        kind: {type: string, description: "kind is resize or migration, and status that of Nova's migration record."}
        status: {type: string}
        source: {type: string}
        destination: {type: string}
        old_flavor: {type: string}
        new_flavor: {type: string}
        created_at: {type: string, format: date-time}
        bytes_sent: {type: integer, description: "bytes_sent went from the source to the destination, bytes_sent_off of them while the guest was off."}
        bytes_sent_off: {type: integer}
        shutdown_seconds: {type: number, description: shutdown_seconds is how long the guest took to stop. off_seconds runs from then until it ran on the destination. Both are 0 for a server that was stopped.}
        off_seconds: {type: number}
        was_running: {type: boolean, description: was_running means that the guest ran when the move began.}
        forced_off: {type: boolean, description: "forced_off means that the guest did not shut down in time, and its power was cut."}
        problem: {type: string, description: problem says why a guest that reached its destination is not running there.}
        operations: {type: array, items: {$ref: "#/components/schemas/Operation"}, description: "operations holds the move itself, then its latest confirm or revert. Lists leave it out."}
    AuditEntry:
      description: AuditEntry is a line of /ferry/v1/audit.
      type: object
      properties:
        id: {type: integer}
        time: {type: string, format: date-time}
        request_id: {type: string}
        user_id: {type: string, description: "user_id and project_id are \"\" if the caller proved no identity. user_name is then the one that it claimed."}
        user_name: {type: string}
        project_id: {type: string}
        source: {type: string, description: source is the address that the request came from.}
        action: {type: string, description: "action is \"login\", a method and a path, or a name such as \"job.create\"."}
        subject: {type: string}
        outcome: {type: string, description: "outcome is done, refused, failed, or unknown if the request is under way or was cut off."}
        status: {type: integer}
        detail: {type: string, description: "detail is what was asked for, less secrets, and reason why it was not done."}
        reason: {type: string}
    Host:
      description: Host is a hypervisor.
      type: object
      properties: &host
        name: {type: string}
        zone: {type: string}
        up: {type: boolean}
        forced_down: {type: boolean}
        enabled: {type: boolean}
        disabled_reason: {type: string}
        hypervisor: {type: string, description: "hypervisor is kvm, qemu (emulation) or simulated."}
        reported_at: {type: string, format: date-time}
        agent_version: {type: string, description: agent_version is empty for an agent of schema 7.}
        servers: {type: integer, description: servers counts those that hold a claim here; one that is moving counts on both its hosts.}
        vcpus: {$ref: "#/components/schemas/Usage"}
        ram_mib: {$ref: "#/components/schemas/Usage"}
        disk_gib: {$ref: "#/components/schemas/Usage"}
    HostCapacity:
      description: "HostCapacity is a host, and how much may be claimed of it with overcommit."
      type: object
      properties:
        <<: *host
        vcpu_limit: {type: integer}
        ram_limit_mib: {type: integer}
        disk_limit_gib: {type: integer}
    Zone:
      description: Zone counts the hosts of an availability zone.
      type: object
      properties:
        name: {type: string}
        hosts: {type: integer}
        down: {type: integer}
        disabled: {type: integer}
    ServerSummary:
      description: ServerSummary is a server in a list.
      type: object
      properties:
        id: {type: string}
        name: {type: string}
        status: {type: string}
        task: {type: string}
        host: {type: string}
        flavor: {type: string}
        created_at: {type: string, format: date-time}
    Examination:
      description: Examination says what Examine does besides looking.
      type: object
      properties:
        repair: {type: boolean, description: repair makes the repairs that can lose nothing.}
        discard: {type: string, description: discard is the id of a server whose quarantined disks are to be deleted.}
    Diagnosis:
      description: Diagnosis is what an examination found among so many hosts and servers.
      type: object
      properties:
        agrees: {type: boolean, description: agrees means that no finding is a problem.}
        hosts: {type: integer}
        servers: {type: integer}
        findings: {type: array, items: {$ref: "#/components/schemas/Finding"}}
    JobRequest:
      description: "JobRequest asks for a function to be run on hosts. It needs the fleet role, as all host commands do."
      type: object
      properties:
        id: {type: string, description: id is a UUID that makes the request safe to repeat. StartJob picks one if it is empty.}
        target: {type: string}
        target_type: {type: string, description: "target_type is glob (the default), list, regex, grain, pillar, label, zone, aggregate or compound."}
        function: {type: string}
        args: {type: array, items: {type: string}}
        args_base64: {type: array, items: {type: string, format: byte}, description: args_base64 stands in for args that JSON cannot carry. StartJob fills it in when one is not UTF-8.}
        timeout_seconds: {type: number, description: "timeout_seconds bounds the run on each host, and deadline_seconds the wait for one that is offline."}
        deadline_seconds: {type: number}
        batch: {type: string, description: "batch is how many hosts run at a time, such as \"5\" or \"10%\"."}
        stop_on_failure: {type: boolean}
    Dispatch:
      description: "Dispatch is a new job, with the Minion.Status that each of its targets had before anything was sent."
      type: object
      properties:
        job: {$ref: "#/components/schemas/Job"}
        minions: {type: object, additionalProperties: {type: string}}
        skipped: {type: array, items: {type: string}, description: "skipped names the hypervisors that the target would take, if they had minions with accepted keys."}
    Job:
      description: Job is a request that the cloud has stored. Its Batch is a count.
      type: object
      properties:
        id: {type: string, description: id is a UUID that makes the request safe to repeat. StartJob picks one if it is empty.}
        target: {type: string}
        target_type: {type: string, description: "target_type is glob (the default), list, regex, grain, pillar, label, zone, aggregate or compound."}
        function: {type: string}
        args: {type: array, items: {type: string}}
        args_base64: {type: array, items: {type: string, format: byte}, description: args_base64 stands in for args that JSON cannot carry. StartJob fills it in when one is not UTF-8.}
        timeout_seconds: {type: number, description: "timeout_seconds bounds the run on each host, and deadline_seconds the wait for one that is offline."}
        deadline_seconds: {type: number}
        batch: {type: string, description: "batch is how many hosts run at a time, such as \"5\" or \"10%\"."}
        stop_on_failure: {type: boolean}
        user: {type: string}
        script_version: {type: integer}
        retry_of: {type: string}
        local: {type: boolean, description: local means that it came through a master's socket.}
        created_at: {type: string, format: date-time}
        finished_at: {type: string, format: date-time, nullable: true}
        counts: {type: object, additionalProperties: {type: integer}, description: counts has the number of targets in each status. Only Jobs fills it in.}
    JobProgress:
      description: JobProgress is what has changed about a job since an earlier Revision.
      type: object
      properties:
        job: {$ref: "#/components/schemas/Job"}
        revision: {type: integer}
        more: {type: boolean, description: "more means that there is more to read at once, even if the job has ended."}
        results: {type: array, items: {$ref: "#/components/schemas/JobResult"}}
        output: {type: array, items: {$ref: "#/components/schemas/JobOutput"}}
    Minion:
      description: Minion is a host that can be given jobs.
      type: object
      properties:
        name: {type: string}
        cluster: {type: string}
        status: {type: string, description: "status is online, offline, or master_down if its cluster's master is."}
        seen_at: {type: string, format: date-time, nullable: true, description: seen_at is when it last connected or disconnected.}
        fingerprint: {type: string}
        zone: {type: string}
        aggregates: {type: array, items: {type: string}}
        labels: {type: object, additionalProperties: {type: string}, description: labels are set by operators. grains are the minion's own word.}
        grains: {type: object, additionalProperties: {type: string}}
    LabelChange:
      description: LabelChange is the body of a request to label a minion. An empty value removes a label.
      type: object
      properties:
        labels: {type: object, additionalProperties: {type: string}}
    Master:
      description: Master is a cluster's master.
      type: object
      properties:
        cluster: {type: string}
        fingerprint: {type: string}
        up: {type: boolean}
    MinionKey:
      description: MinionKey is a key that has come to a master under a name.
      type: object
      properties:
        name: {type: string}
        fingerprint: {type: string}
        state: {type: string, description: "state is pending, accepted, rejected, or denied if another key had the name."}
        cluster: {type: string}
        address: {type: string}
        conflict: {type: string, description: conflict describes a second machine that has used the key.}
        created_at: {type: string, format: date-time}
    KeyDecision:
      description: "KeyDecision is the body of a request to accept, reject or delete keys."
      type: object
      properties:
        keys: {type: array, items: {$ref: "#/components/schemas/KeyRef"}}
    EnrolmentRequest:
      description: EnrolmentRequest asks for a token that has one key accepted unattended.
      type: object
      properties:
        name: {type: string, description: "name, when set, is the only minion that can use it."}
        cluster: {type: string}
        life_seconds: {type: number, description: life_seconds is an hour if it is 0.}
    Enrolment:
      description: Enrolment is a token for the setting minion.token. It is shown only once.
      type: object
      properties:
        token: {type: string}
        expires_at: {type: string, format: date-time}
    PillarEntry:
      description: "PillarEntry gives a value to the minions of a compound target, and to no others."
      type: object
      properties:
        target: {type: string}
        key: {type: string}
        value: {type: string}
    ScriptUpload:
      description: ScriptUpload is the body of a request to add a script.
      type: object
      properties:
        name: {type: string}
        content_base64: {type: string, format: byte}
    Script:
      description: Script is one version of a catalogue script.
      type: object
      properties:
        name: {type: string}
        version: {type: integer}
        sha256: {type: string}
        size: {type: integer}
        author: {type: string}
        created_at: {type: string, format: date-time}
        content_base64: {type: string, format: byte, description: content_base64 is left out of lists.}
    FleetEvents:
      description: "FleetEvents is a stretch of events, and the id to go on after."
      type: object
      properties:
        events: {type: array, items: {$ref: "#/components/schemas/FleetEvent"}}
        last: {type: integer}
    Step:
      description: "Step is one step of an operation, or its undo."
      type: object
      properties:
        name: {type: string}
        undo: {type: boolean}
        host: {type: string}
        bytes_done: {type: integer, description: "bytes_done and bytes_total count the disk's bytes that the step works through, zeros included."}
        bytes_total: {type: integer}
        waiting: {type: string, description: "waiting is why the step is held up, and error why it failed."}
        error: {type: string}
        started_at: {type: string, format: date-time}
        finished_at: {type: string, format: date-time, nullable: true}
    Count:
      description: Count is how many hosts were refused for one reason.
      type: object
      properties:
        filter: {type: string}
        reason: {type: string}
        hosts: {type: integer}
    Verdict:
      description: Verdict is what became of one host.
      type: object
      properties:
        host: {type: string}
        filter: {type: string, description: "filter is the first that refused it, for reason. Both are \"\" if it fits."}
        reason: {type: string}
        weight: {type: number, description: weight is the sum of the scores' values. A host that is alone in fitting is not weighed.}
        scores: {type: array, items: {$ref: "#/components/schemas/Score"}}
    Usage:
      description: "Usage is how much of a resource a host has, with no overcommit, and how much is claimed."
      type: object
      properties:
        total: {type: integer}
        used: {type: integer}
        reserved: {type: integer, description: reserved is the part of used that the host keeps for itself.}
    Finding:
      description: "Finding is a difference between the database and a host or, if it is not a Problem, a remark."
      type: object
      properties:
        kind: {type: string, description: "kind is host, setup, waiting, busy, task, claim, copy, disk, domain, power, layers, file, quarantine or foreign."}
        problem: {type: boolean}
        host: {type: string}
        server_id: {type: string}
        detail: {type: string}
        remedy: {type: string, description: "remedy says what a repair does if the finding is repairable, and otherwise what an operator can do."}
        repairable: {type: boolean}
        repairing: {type: boolean, description: repairing means that the repair has been made or begun. A later examination shows its result.}
        repair_failure: {type: string, description: repair_failure is why the last repair of the server failed. It makes the finding a problem.}
    JobResult:
      description: JobResult is a job on one minion.
      type: object
      properties: &result
        minion: {type: string}
        status: {type: string, description: "status is queued, then running, then one of ok, failed, timed_out, undelivered, cancelled and unknown."}
        exit_code: {type: integer, nullable: true, description: exit_code is nil unless the function ran to an end of its own.}
        stdout_base64: {type: string, format: byte}
        stderr_base64: {type: string, format: byte}
        truncated: {type: boolean, description: truncated means that output past the minion's cap was dropped.}
        reason: {type: string, description: "reason says why, where the exit code does not."}
        started_at: {type: string, format: date-time, nullable: true}
        finished_at: {type: string, format: date-time, nullable: true}
    JobOutput:
      description: JobOutput is a piece of what a job that is still running has printed.
      type: object
      properties: &output
        minion: {type: string}
        stderr: {type: boolean}
        start: {type: integer, description: start is the count of the stream's bytes before these. A piece may come twice.}
        data_base64: {type: string, format: byte}
    JobTail:
      description: "JobTail is a result with only the end of its output, and the sizes of the whole."
      type: object
      properties:
        <<: *result
        stdout_bytes: {type: integer}
        stderr_bytes: {type: integer}
    JobOverview:
      description: JobOverview is a job and all of its targets.
      type: object
      properties:
        job: {$ref: "#/components/schemas/Job"}
        results: {type: array, items: {$ref: "#/components/schemas/JobTail"}}
    JobOutputPage:
      description: "JobOutputPage is a piece of one stream, of which there are total bytes."
      type: object
      properties:
        <<: *output
        total: {type: integer}
    Quota:
      description: Quota is the most that a project may have of a resource.
      type: object
      properties:
        resource: {type: string}
        limit: {type: integer, description: -1 is no limit.}
        used: {type: integer, description: "It is absent for a resource that is counted by user or by server, and for the defaults."}
    QuotaChange:
      description: QuotaChange sets the limits that it names.
      type: object
      properties:
        limits: {type: object, additionalProperties: {type: integer}}
        force: {type: boolean, description: force allows a limit below what is in use.}
    KeyRef:
      description: KeyRef names one key.
      type: object
      properties:
        name: {type: string}
        fingerprint: {type: string}
    FleetEvent:
      description: "FleetEvent is something that happened to a job, a minion, a key or a script."
      type: object
      properties:
        id: {type: integer}
        tag: {type: string, description: tag is a path such as job/id/ret/host1.}
        at: {type: string, format: date-time}
        user: {type: string}
        detail: {type: string}
    Score:
      description: "Score is one weigher's part of a weight: Value is Raw, normalised and multiplied."
      type: object
      properties:
        weigher: {type: string}
        raw: {type: number}
        value: {type: number}
    AdoptionOptions:
      description: "AdoptionOptions pick a host's domains: All that are not Ferry's, or those named, by name or UUID."
      type: object
      properties:
        all: {type: boolean}
        domains: {type: array, items: {type: string}}
        dry_run: {type: boolean}
    Adoption:
      description: "Adoption is what becomes of one domain. Its UUID is the server's id."
      type: object
      properties:
        domain: {type: string}
        server_id: {type: string}
        running: {type: boolean}
        refusal: {type: string, description: "refusal is why it is left alone."}
        name: {type: string}
        project_id: {type: string}
        flavor: {type: string}
        new_flavor: {type: boolean, description: "new_flavor means that no flavor had the domain's size, so that one is made."}
    EvacuationOptions:
      description: "EvacuationOptions describe an evacuation."
      type: object
      properties:
        host: {type: string}
        lose_disks: {type: boolean, description: "lose_disks builds the server afresh from its image, with none of its data."}
    ConsoleExchange:
      description: "ConsoleExchange types Input, which follows the session's first Typed bytes, or else asks for the output after Seen."
      type: object
      properties:
        input: {type: string, format: byte}
        typed: {type: integer}
        seen: {type: integer}
    ConsoleOutput:
      description: "ConsoleOutput is what the guest has printed, up to Seen. Ended says why nothing more will come."
      type: object
      properties:
        output: {type: string, format: byte}
        seen: {type: integer}
        ended: {type: string}
    HostRequest:
      description: "HostRequest asks for a drain, a restore or a maintenance. What is left zero takes its default."
      type: object
      properties:
        kind: {type: string, description: "kind is 'drain', 'restore' or 'maintain'. target is a host's name or, to maintain, a target as in a JobRequest."}
        target: {type: string}
        target_type: {type: string}
        parallel: {type: integer, description: "parallel is how many servers leave one host at a time (2)."}
        life: {type: string, description: "life is the sign on which a move is confirmed: 'disk', 'agent', 'tcp:PORT' or 'script:NAME'. It has five minutes to come."}
        life_timeout_seconds: {type: number}
        partial: {type: boolean, description: "partial goes on although some servers cannot move. confirm_pending confirms others' moves that are in the way."}
        confirm_pending: {type: boolean}
        return: {type: boolean, description: "return has a restore bring back the servers that left."}
        script: {type: string, description: "The rest is for a maintenance."}
        reboot: {type: boolean}
        check: {type: string}
        max_unavailable: {type: integer}
        stop_by: {type: string, format: date-time}
        script_sha256: {type: string, description: "These, where given, are the only texts that script, check and life's script may have. A plan fills them in."}
        check_sha256: {type: string}
        life_sha256: {type: string}
    HostOperation:
      description: "HostOperation is a drain, a restore or a maintenance. A list leaves out hosts, moves and scripts."
      type: object
      properties:
        id: {type: string}
        request: {$ref: "#/components/schemas/HostRequest"}
        user: {type: string}
        state: {type: string, description: "state is running, pausing, cancelling, paused, failed, cancelled or done. outcome says why it stopped short."}
        outcome: {type: string}
        created_at: {type: string, format: date-time}
        finished_at: {type: string, format: date-time}
        hosts: {type: array, items: {$ref: "#/components/schemas/HostTurn"}}
        moves: {type: array, items: {$ref: "#/components/schemas/HostMove"}}
        scripts: {type: array, items: {$ref: "#/components/schemas/HostScript"}}
        left_out: {type: array, items: {type: string}, description: "left_out is as in a HostPlan."}
    HostScript:
      description: "HostScript is one run of a maintenance's script or check."
      type: object
      properties:
        host: {type: string}
        purpose: {type: string, description: "purpose is 'script' or 'check', and script is NAME@VERSION."}
        script: {type: string}
        sha256: {type: string}
        job_id: {type: string}
        status: {type: string, description: "status is that of the job on the host."}
    HostTurn:
      description: "HostTurn is how far an operation has come with one host."
      type: object
      properties:
        host: {type: string}
        phase: {type: string, description: "phase is waiting, draining, script, verifying, rebooting, checking, restoring, done or removed."}
        waiting: {type: string}
        problem: {type: string}
        disabled: {type: boolean, description: "disabled and disabled_reason are the host's now, whoever set them."}
        disabled_reason: {type: string}
    HostMove:
      description: "HostMove is one server's move in the turn of Host. Its figures are estimates in a plan, and else measured."
      type: object
      properties:
        host: {type: string}
        server_id: {type: string}
        name: {type: string}
        source: {type: string}
        destination: {type: string}
        restarts: {type: boolean, description: "restarts means that the guest runs, and so is stopped and started."}
        phase: {type: string, description: "phase is planned, blocked, moving, awaiting_life, confirming, reverting, moved or failed."}
        problem: {type: string}
        move_id: {type: string}
        step: {$ref: "#/components/schemas/Step"}
        bytes: {type: integer}
        off_seconds: {type: number}
        power: {type: string, description: "power is running, stopped, paused or suspended."}
        project_id: {type: string}
        earlier_failure: {type: string, description: "earlier_failure is the problem of the last try, if this is not the first."}
    HostPlan:
      description: "HostPlan is what an operation would do, with the hosts in their order. Refusal is why it would not start."
      type: object
      properties:
        hosts: {type: array, items: {type: string}}
        moves: {type: array, items: {$ref: "#/components/schemas/HostMove"}}
        refusal: {type: string}
        request: {$ref: "#/components/schemas/HostRequest"}
        left_out: {type: array, items: {type: string}, description: "left_out names, with the reasons, the machines that the target may mean but cannot take."}
    Resumption:
      description: "Resumption may replace some of an operation's terms. A stop_by that has passed is dropped."
      type: object
      properties:
        script: {type: string, description: "A script with a new text runs on every host that is not done, also on one that ran the old text."}
        check: {type: string}
        life: {type: string}
        stop_by: {type: string, format: date-time}
