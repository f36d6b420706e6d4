"""Which profile and session a hook belongs to, also where Hermes is wrong or silent.

In a multiplexed gateway Hermes runs a subagent, and several hooks of the event loop, outside any profile's scope. And
some hooks within a turn carry no ids. So the bridge remembers what the hooks that are right have told it.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from hookwire import Envelope
from hookwire_hermes import _host
from hookwire_hermes._recent import Recent

REMEMBERED = 20_000
TURN_OPENERS = ("on_session_start", "pre_llm_call")
SESSION_CLOSERS = ("on_session_finalize", "on_session_reset")
# What these say is needed for other hooks, so they are read even when nobody wants them.
TELLING_HOOKS = frozenset(
    (*TURN_OPENERS, *SESSION_CLOSERS, "on_session_end", "subagent_start", "pre_gateway_dispatch", "pre_tool_call")
)
# The kanban dispatcher fires these for every profile's tasks.
ASSIGNEE_HOOKS = (
    "kanban_task_claimed",
    "on_kanban_worker_spawned",
    "on_kanban_worker_exited",
    "on_kanban_worker_stale_claim",
    "on_kanban_task_updated",
)
# A worker fires these in its own profile, and the dispatcher in none.
TASK_RESULT_HOOKS = ("kanban_task_completed", "kanban_task_blocked")
# A gateway fires these while it handles a chat message, with or without the profile's scope.
MESSAGE_HOOKS = ("post_gateway_admission", "pre_command", "agent_loop_stopped", "pre_transcription")
AMBIGUOUS = ""


class Scope(NamedTuple):
    profile: str = ""
    session_id: str = ""
    turn_id: str = ""
    parent_session_id: str = ""


# Hermes copies context variables to parallel tools and to `execute_code`, whose hooks have no ids.
_turn: ContextVar[Scope | None] = ContextVar("hookwire_turn", default=None)
# The profile of the chat message that this asyncio task is handling.
_message: ContextVar[str] = ContextVar("hookwire_message", default="")


class Scopes:
    def __init__(self) -> None:
        self._turns: Recent[Scope] = Recent(REMEMBERED)
        self._subagents: Recent[Scope] = Recent(REMEMBERED)
        # Clients can choose session ids, so two profiles may have the same one.
        self._owners: Recent[str] = Recent(REMEMBERED)

    def envelope(self, hook: str, arguments: Mapping[str, Any]) -> Envelope:
        """The profile is empty where it cannot be told."""
        given = Envelope.of(hook, "", arguments)
        if hook == "pre_gateway_dispatch":
            scope = self._of_message(arguments.get("event"))
        elif hook in ASSIGNEE_HOOKS:
            scope = Scope(str(arguments.get("assignee") or "") or _host.home_profile())
        elif hook in TASK_RESULT_HOOKS:
            scope = self._recall(given, Scope(str(arguments.get("assignee") or "")))
        elif hook == "on_kanban_dispatch_tick":
            # A tick is about the whole board, and belongs to the profile that runs the dispatcher.
            scope = Scope(_host.home_profile())
        elif hook in MESSAGE_HOOKS:
            scope = self._recall(given, Scope(_message.get()))
        elif hook in SESSION_CLOSERS:
            scope = self._of_closed_session(given, arguments)
        elif hook in ("subagent_start", "subagent_stop"):
            scope = self._of_parent(given, arguments)
        else:
            scope = self._in_turn(given, arguments)
        return Envelope(
            hook, scope.profile, scope.session_id, scope.turn_id, given.call_id, scope.parent_session_id, given.tool
        )

    def _of_message(self, event: Any) -> Scope:
        routed = getattr(getattr(event, "source", None), "profile", None)
        profile = str(routed) if routed and _host.is_multiplexed() else _host.home_profile()
        _message.set(profile)
        return Scope(profile)

    def _of_closed_session(self, given: Envelope, arguments: Mapping[str, Any]) -> Scope:
        # A task that shuts the gateway down closes other profiles' sessions, whichever message or scope started it.
        commanded = (_message.get() or _host.scoped_profile()) if arguments.get("reason") == "new_session" else ""
        owner = self._owners.get(arguments.get("old_session_id") or given.session_id)
        if not _host.is_multiplexed():
            return Scope(_host.home_profile(), given.session_id)
        scope = Scope(commanded or (_host.scoped_profile() if owner is None else owner), given.session_id)
        if given.hook == "on_session_reset":
            self._note_owner(scope)
        return scope

    def _of_parent(self, given: Envelope, arguments: Mapping[str, Any]) -> Scope:
        ids = Envelope(given.hook, "", given.parent_session_id, str(arguments.get("parent_turn_id") or ""))
        child = arguments.get("child_session_id")
        parent = self._recall(ids, self._subagents.get(child) if given.hook == "subagent_stop" else None)
        if given.hook == "subagent_start" and child:
            self._subagents.put(child, Scope(parent.profile, child, "", parent.session_id))
        return parent

    def _in_turn(self, given: Envelope, arguments: Mapping[str, Any]) -> Scope:
        if given.hook in TURN_OPENERS:
            scope = self._open(given, is_subagent=arguments.get("platform") == "subagent")
        else:
            scope = self._recall(given, None)
        if given.turn_id and scope.profile and scope != _turn.get():
            self._turns.put(given.turn_id, scope)
            self._note_owner(scope)
        # Set anew at each hook that has ids, because a subagent may have run on this very thread.
        if given.turn_id or given.hook in TURN_OPENERS or given.hook == "on_session_end":
            _turn.set(None if given.hook == "on_session_end" else scope)
        return scope

    def _open(self, given: Envelope, *, is_subagent: bool) -> Scope:
        # A client of another profile could name its session after a subagent's, but Hermes scopes that turn.
        subagent = self._subagents.get(given.session_id) if is_subagent or not _host.scoped_profile() else None
        if subagent:
            return subagent._replace(turn_id=given.turn_id)
        profile = _certain_profile() if is_subagent else _host.home_profile()
        scope = Scope(profile, given.session_id, given.turn_id, given.parent_session_id)
        self._note_owner(scope)
        return scope

    def _recall(self, given: Envelope, relative: Scope | None) -> Scope:
        """The scope of a hook within a turn. `relative` is one that is known to be of the same profile."""
        profile = _certain_profile()
        current = _turn.get()
        if current and given.session_id not in ("", current.session_id):
            current = None
        known = self._turns.get(given.turn_id) or current or self._subagents.get(given.session_id)
        if not known or profile not in ("", known.profile):
            known = Scope(relative.profile if relative else "")
        return Scope(
            profile or known.profile,
            given.session_id or known.session_id,
            given.turn_id or known.turn_id,
            given.parent_session_id or known.parent_session_id,
        )

    def _note_owner(self, scope: Scope) -> None:
        if scope.session_id and scope.profile:
            self._owners.update(
                scope.session_id, lambda owner: scope.profile if owner in (None, scope.profile) else AMBIGUOUS
            )


def _certain_profile() -> str:
    """What Hermes says, if that can be trusted."""
    return _host.scoped_profile() if _host.is_multiplexed() else _host.home_profile()
