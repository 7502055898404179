"""Keeps the hosts of the aggregate "gpu" for flavors that ask for one, and fills each before the next.

To bring a filter or a weigher from Nova, put the body of its host_passes or _weigh_object in
refusal or weight. The types list only the keys that this example reads.
"""
import json
import sys
from typing import TypedDict


class Flavor(TypedDict):
    extra_specs: dict[str, str]


class Request(TypedDict):
    flavor: Flavor


class Host(TypedDict):
    name: str
    aggregates: list[str]
    num_instances: int


class Question(TypedDict):
    id: int
    kind: str
    request: Request
    hosts: list[Host]


class Answer(TypedDict, total=False):
    id: int
    refused: dict[str, str]
    weights: dict[str, float]


def refusal(host: Host, request: Request) -> str | None:
    if ("gpu" in host["aggregates"]) != (request["flavor"]["extra_specs"].get("acme:gpu") == "true"):
        return "GPU hosts and GPU flavors go only with each other"
    return None


def weight(host: Host, request: Request) -> float:
    return host["num_instances"] if "gpu" in host["aggregates"] else 0


def answer(question: Question) -> Answer:
    request, hosts = question["request"], question["hosts"]
    if question["kind"] == "filter":
        return {"id": question["id"], "refused": {h["name"]: why for h in hosts if (why := refusal(h, request))}}
    return {"id": question["id"], "weights": {h["name"]: weight(h, request) for h in hosts}}


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        print(json.dumps(answer(json.loads(line))), flush=True)
