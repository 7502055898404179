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
  /servers/{id}/confirm:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Confirm a move, with options that Nova lacks."
      x-role: member
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ConfirmOptions"}}}}
      responses:
        "202": {description: Accepted}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/revert:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Revert a move, with options that Nova lacks."
      x-role: member
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RevertOptions"}}}}
      responses:
        "202": {description: Accepted}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/revert/dry-run:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Say what a plain revert would drop, and change nothing."
      x-role: member
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [plan], properties: {plan: {$ref: "#/components/schemas/RevertPlan"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/snapshots:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      summary: "List a server's snapshots, oldest first."
      x-role: reader
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [snapshots], properties: {snapshots: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: Take a snapshot of all the server's disks.
      x-role: member
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/SnapshotOptions"}}}}
      responses:
        "202": {description: Accepted, content: {application/json: {schema: {type: object, required: [snapshot], properties: {snapshot: {$ref: "#/components/schemas/Snapshot"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/snapshots/{snapshot}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      - {name: snapshot, in: path, required: true, schema: {type: string}, description: Its id or its name.}
    get:
      summary: Show a snapshot.
      x-role: reader
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [snapshot], properties: {snapshot: {$ref: "#/components/schemas/Snapshot"}}}}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      summary: "Delete a snapshot, and merge its layers in the background."
      x-role: member
      responses:
        "202": {description: Accepted}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/snapshots/{snapshot}/rollback:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      - {name: snapshot, in: path, required: true, schema: {type: string}, description: Its id or its name.}
    post:
      summary: Put the server's disks back as they were in a snapshot.
      x-role: member
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RollbackOptions"}}}}
      responses:
        "202": {description: Accepted}
        default: {$ref: "#/components/responses/Error"}
  /volumes:
    get:
      summary: "List volumes, newest first."
      x-role: reader
      parameters:
        - {name: name, in: query, schema: {type: string}, description: The whole name.}
        - {name: all_projects, in: query, schema: {type: boolean}, description: For administrators.}
        - {name: limit, in: query, schema: {type: integer}, description: At most 1000.}
        - {name: marker, in: query, schema: {type: string}, description: The id of the last item of the page before.}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [volumes], properties: {volumes: {type: array, items: {$ref: "#/components/schemas/Volume"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /volumes/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      summary: Show a volume with its fault and the operation under way.
      x-role: reader
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [volume], properties: {volume: {$ref: "#/components/schemas/Volume"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /volumes/{id}/operations/{request}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}, description: The id of a volume or of a snapshot of one.}
      - {name: request, in: path, required: true, schema: {type: string}}
    get:
      summary: "Show the progress of the operation that a request started, also after a deletion."
      x-role: reader
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [operation], properties: {operation: {$ref: "#/components/schemas/Operation"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /volumes/{id}/move:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: Take a detached local volume to another host.
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/VolumeMove"}}}}
      responses:
        "202": {description: Accepted}
        default: {$ref: "#/components/responses/Error"}
  /networks/{id}/convert:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}, description: The flat network's id or name.}
    post:
      summary: "Bring a flat network under OVN, and list the ports that servers still have on its bridge."
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ProviderSegment"}}}}
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {type: object, properties: {conversion: {$ref: "#/components/schemas/Conversion"}}}}}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/ports/{port}/switch:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
      - {name: port, in: path, required: true, schema: {type: string}}
    post:
      summary: Take a server's port from a converted network's bridge to OVN. The answer comes once that is done.
      x-role: admin
      responses:
        "204": {description: The port is under OVN.}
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
  /moves/{id}/force-complete:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: Let a running live migration finish, by pausing the guest as soon as its disks have been copied.
      x-role: admin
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
  /hosts/{name}/fences:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
    get:
      summary: "List a host's latest fences, newest first."
      x-role: admin
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [fences], properties: {fences: {type: array, items: {$ref: "#/components/schemas/Fence"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: "Cut a host's power through its fence devices, or join the fence that is under way."
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/FenceOptions"}}}}
      responses:
        "202": {description: Accepted, content: {application/json: {schema: {type: object, required: [fence], properties: {fence: {$ref: "#/components/schemas/Fence"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /hosts/{name}/fence-check:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
    post:
      summary: "Ask each of a host's fence devices for its status, which changes nothing."
      x-role: admin
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [devices], properties: {devices: {type: array, items: {$ref: "#/components/schemas/FenceDevice"}}}}}}}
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
  /servers/{id}/protect:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Give the server a standby on another host. Only an administrator may name that host."
      x-role: member
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ProtectOptions"}}}}
      responses:
        "202": {description: Accepted}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/unprotect:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Give the server's standby up."
      x-role: member
      responses:
        "202": {description: Accepted}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/traffic:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      summary: "Say whether a connection to the server gets in, and what decides. No packet is sent."
      x-role: reader
      parameters:
        - {name: from, in: query, required: true, schema: {type: string}, description: "The sender's address."}
        - {name: protocol, in: query, schema: {type: string, default: tcp}, description: "tcp, udp, sctp, icmp for a ping, or a number."}
        - {name: port, in: query, schema: {type: integer}, description: "The server's port, for tcp, udp and sctp."}
        - {name: to, in: query, schema: {type: string}, description: "A fixed or floating address of the server. The default is the one that fares best."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [traffic], properties: {traffic: {$ref: "#/components/schemas/TrafficAnswer"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/standby:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      summary: "Show the state and the lag of the server's standby."
      x-role: reader
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [standby], properties: {standby: {$ref: "#/components/schemas/Standby"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/standby/verify:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Compare every block of the standby with the guest's. The operation fails if any differs."
      x-role: member
      responses:
        "202": {description: Accepted}
        default: {$ref: "#/components/responses/Error"}
  /servers/{id}/evacuation:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Restart a server whose host is fenced or forced down, from shared storage or its standby."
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
  /hosts/{name}/evacuation:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
    post:
      summary: "Fence a dead host if that is needed, and restart its servers on others."
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/HostEvacuationOptions"}}}}
      responses:
        "202": {description: Accepted, content: {application/json: {schema: {type: object, required: [failover], properties: {failover: {$ref: "#/components/schemas/Failover"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /hosts/{name}/evacuation/dry-run:
    parameters:
      - {name: name, in: path, required: true, schema: {type: string}}
    post:
      summary: "Say where each server would start and what it would lose, and change nothing."
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/HostEvacuationOptions"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [plan], properties: {plan: {$ref: "#/components/schemas/HostEvacuationPlan"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /failovers:
    get:
      summary: "List failovers and evacuations of hosts, newest first."
      x-role: admin
      parameters:
        - {name: host, in: query, schema: {type: string}}
        - {name: limit, in: query, schema: {type: integer}, description: At most 1000.}
        - {name: marker, in: query, schema: {type: string}, description: The id of the last item of the page before.}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [failovers], properties: {failovers: {type: array, items: {$ref: "#/components/schemas/Failover"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /failovers/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      summary: "Show one with its servers."
      x-role: admin
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [failover], properties: {failover: {$ref: "#/components/schemas/Failover"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /failover-status:
    get:
      summary: "Say whether failover is on, and which hosts are down and not fenced."
      x-role: admin
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [status], properties: {status: {$ref: "#/components/schemas/FailoverStatus"}}}}}}
        default: {$ref: "#/components/responses/Error"}
    put:
      summary: "Arm or disarm failover for the whole cloud."
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/FailoverArming"}}}}
      responses:
        "204": {description: No Content}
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
  /servers/{id}/backups:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Start a backup."
      x-role: member
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/BackupOptions"}}}}
      responses:
        "202": {description: Accepted, content: {application/json: {schema: {type: object, required: [backup], properties: {backup: {$ref: "#/components/schemas/Backup"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /backups:
    get:
      summary: "List backups, newest first. An administrator's list first imports those that only the store has."
      x-role: reader
      parameters:
        - {name: name, in: query, schema: {type: string}, description: "A backup's name or id."}
        - {name: server, in: query, schema: {type: string}, description: "A server's name or id. The server may be gone."}
        - {name: schedule, in: query, schema: {type: string}, description: "A schedule's id."}
        - {name: status, in: query, schema: {type: string}, description: "As in a backup."}
        - {name: limit, in: query, schema: {type: integer}, description: "At most 1000."}
        - {name: marker, in: query, schema: {type: string}, description: "The id of the last item of the page before."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [backups], properties: {backups: {type: array, items: {$ref: "#/components/schemas/Backup"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /backups/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      summary: "Show a backup with its latest operation."
      x-role: reader
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [backup], properties: {backup: {$ref: "#/components/schemas/Backup"}}}}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      summary: "Start to delete a backup. It is 404 once that has ended."
      x-role: member
      responses:
        "202": {description: Accepted, content: {application/json: {schema: {type: object, required: [backup], properties: {backup: {$ref: "#/components/schemas/Backup"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /backups/{id}/verify:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Start to read and check all that a backup needs."
      x-role: member
      responses:
        "202": {description: Accepted, content: {application/json: {schema: {type: object, required: [backup], properties: {backup: {$ref: "#/components/schemas/Backup"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /backups/{id}/restore:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Start a restore over the backup's server, or to a new one. It is an operation on that server."
      x-role: member
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RestoreOptions"}}}}
      responses:
        "202": {description: Accepted, content: {application/json: {schema: {type: object, required: [restore], properties: {restore: {$ref: "#/components/schemas/Request"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /backup-schedules:
    get:
      summary: "List backup schedules, oldest first."
      x-role: reader
      parameters:
        - {name: limit, in: query, schema: {type: integer}, description: "At most 1000."}
        - {name: marker, in: query, schema: {type: string}, description: "The id of the last item of the page before."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [schedules], properties: {schedules: {type: array, items: {$ref: "#/components/schemas/BackupSchedule"}}}}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: "Add a backup schedule."
      x-role: member
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/BackupScheduleOptions"}}}}
      responses:
        "201": {description: Created, content: {application/json: {schema: {type: object, required: [schedule], properties: {schedule: {$ref: "#/components/schemas/BackupSchedule"}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /backup-schedules/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      summary: "Show a schedule, with the backups that it has yet to make."
      x-role: reader
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [schedule], properties: {schedule: {$ref: "#/components/schemas/BackupSchedule"}}}}}}
        default: {$ref: "#/components/responses/Error"}
    put:
      summary: "Replace a schedule's options."
      x-role: member
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/BackupScheduleOptions"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: object, required: [schedule], properties: {schedule: {$ref: "#/components/schemas/BackupSchedule"}}}}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      summary: "Delete a schedule, and keep its backups."
      x-role: member
      responses:
        "204": {description: No Content}
        default: {$ref: "#/components/responses/Error"}
  /backup-schedules/{id}/run:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      summary: "Make a schedule's backups due now."
      x-role: member
      responses:
        "202": {description: Accepted, content: {application/json: {schema: {type: object, required: [schedule], properties: {schedule: {$ref: "#/components/schemas/BackupSchedule"}}}}}}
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
  # The schemas follow when this file is served. They are generated from the types of package client.
