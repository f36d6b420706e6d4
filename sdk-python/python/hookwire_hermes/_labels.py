"""The labels that describe this process on each of its events."""

import os

# What the kanban dispatcher tells a worker about its task. Each is the label
# `env.NAME`.
WORKER_VARIABLES = (
    "HERMES_KANBAN_BOARD",
    "HERMES_KANBAN_BRANCH",
    "HERMES_KANBAN_DB",
    "HERMES_KANBAN_GOAL_MAX_TURNS",
    "HERMES_KANBAN_GOAL_MODE",
    "HERMES_KANBAN_RUN_ID",
    "HERMES_KANBAN_TASK",
    "HERMES_KANBAN_WORKSPACE",
    "HERMES_KANBAN_WORKSPACES_ROOT",
    "HERMES_PROFILE",
    "HERMES_TENANT",
)


def of_process() -> dict[str, str]:
    labels = {"host": "hermes"}
    traceparent = os.environ.get("TRACEPARENT", "")
    if traceparent and traceparent.isascii():
        labels["traceparent"] = traceparent
    kanban_task = os.environ.get("HERMES_KANBAN_TASK")
    if kanban_task:
        labels["kanban_task"] = kanban_task
        for name in os.environ.keys() & WORKER_VARIABLES:
            value = os.fsencode(os.environ[name]).decode(errors="replace")
            labels[f"env.{name}"] = value
    return labels
