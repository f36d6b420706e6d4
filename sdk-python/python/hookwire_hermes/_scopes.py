"""Works out the profile, session and turn that a hook belongs to.

The profile selects the guards, and the observers that may see the event. Hermes does
not always say which profile is meant:

- A multiplexed gateway serves many profiles in one process. It runs subagents, and
  several hooks on its event loop, outside any profile's scope.
- Some hooks within a turn carry no ids.

So the bridge remembers what the reliable hooks said, and fills in the others from that.
Where the profile cannot be determined it is left empty, and is never guessed.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from hookwire import Envelope
from hookwire_hermes._compat import profiles
from hookwire_hermes._lru import LruCache

# How many turns are remembered, and likewise how many subagents and sessions.
CACHE_CAPACITY = 20_000

TURN_OPENING_HOOKS = ("on_session_start", "pre_llm_call")
SESSION_CLOSING_HOOKS = ("on_session_finalize", "on_session_reset")
SUBAGENT_HOOKS = ("subagent_start", "subagent_stop")
# Later hooks depend on what these say, so they are read even if no plugin wants them.
SCOPE_DEFINING_HOOKS = frozenset(
    (
        *TURN_OPENING_HOOKS,
        *SESSION_CLOSING_HOOKS,
        "on_session_end",
        "subagent_start",
        "pre_gateway_dispatch",
        "pre_tool_call",
    )
)
# The kanban dispatcher fires these for the tasks of every profile.
KANBAN_DISPATCHER_HOOKS = (
    "kanban_task_claimed",
    "on_kanban_worker_spawned",
    "on_kanban_worker_exited",
    "on_kanban_worker_stale_claim",
    "on_kanban_task_updated",
)
# A kanban worker fires these in its own profile, and the dispatcher outside any.
KANBAN_RESULT_HOOKS = ("kanban_task_completed", "kanban_task_blocked")
# A gateway fires these while it handles a chat message, in or outside a profile.
MESSAGE_HOOKS = (
    "post_gateway_admission",
    "pre_command",
    "agent_loop_stopped",
    "pre_transcription",
)

# Every other hook only takes its scope from the turn that it fires in.
HOOKS_WITH_OWN_RULES = frozenset(
    (
        *TURN_OPENING_HOOKS,
        *SESSION_CLOSING_HOOKS,
        *SUBAGENT_HOOKS,
        *KANBAN_DISPATCHER_HOOKS,
        *KANBAN_RESULT_HOOKS,
        *MESSAGE_HOOKS,
        "on_kanban_dispatch_tick",
        "on_session_end",
        "pre_gateway_dispatch",
    )
)

# The owner of a session id that several profiles have used. Being empty, it also
# serves as the unknown profile in that session's closing event.
AMBIGUOUS_OWNER = ""


class Scope(NamedTuple):
    """Where a hook belongs. A field that is not known is empty."""

    profile: str = ""
    session_id: str = ""
    turn_id: str = ""
    parent_session_id: str = ""


# The turn that is running in this context. Hermes copies context variables to parallel
# tools and to `execute_code`, whose hooks have no ids.
_current_turn: ContextVar[Scope | None] = ContextVar("hookwire_turn", default=None)
# The profile of the chat message that this asyncio task is handling.
_message_profile: ContextVar[str] = ContextVar("hookwire_message", default="")


class ScopeTracker:
    """Learns scopes from hooks as they fire. All threads share one tracker.

    In the methods below, `given` holds the ids that Hermes passed, and no profile.
    """

    def __init__(self) -> None:
        self._turns: LruCache[Scope] = LruCache(CACHE_CAPACITY)
        # Each subagent's scope, by the subagent's own session id.
        self._subagents: LruCache[Scope] = LruCache(CACHE_CAPACITY)
        # The profile that used each session id. Clients can choose session ids, so two
        # profiles may use the same one.
        self._session_owners: LruCache[str] = LruCache(CACHE_CAPACITY)

    def envelope(self, hook: str, arguments: Mapping[str, Any]) -> Envelope:
        """Returns the envelope for a hook, and remembers what the hook reveals."""
        scope = self._same_turn_as_before(hook, arguments)
        if scope is None:
            scope = self._scope(Envelope.of(hook, "", arguments), arguments)
        profile, session_id, turn_id, parent_session_id = scope
        call_id = str(arguments.get("tool_call_id") or "")
        tool = str(arguments.get("tool_name") or "")
        ids = (hook, profile, session_id, turn_id, call_id, parent_session_id, tool)
        # A named tuple's own constructor is Python code, and takes twice as long.
        return tuple.__new__(Envelope, ids)

    def current(self, session_id: str = "") -> Scope:
        """Returns the scope of the code that is running now, outside any hook."""
        given = Envelope("", "", session_id)
        return self._complete(given, fallback_profile=_message_profile.get())

    def _same_turn_as_before(
        self, hook: str, arguments: Mapping[str, Any]
    ) -> Scope | None:
        """Returns this context's turn if the hook names it, and reveals nothing new.

        Most hooks do, and `_scope` would take twice as long to say the same.
        """
        turn = _current_turn.get()
        if (
            turn is not None
            and hook not in HOOKS_WITH_OWN_RULES
            and arguments.get("turn_id") == turn.turn_id
            and arguments.get("session_id") == turn.session_id
            and not arguments.get("parent_session_id")
            and self._turns.get(turn.turn_id) == turn
            and profiles.trusted_profile() in ("", turn.profile)
        ):
            return turn
        return None

    def _scope(self, given: Envelope, arguments: Mapping[str, Any]) -> Scope:
        hook = given.hook
        if hook not in HOOKS_WITH_OWN_RULES:
            return self._turn_scope(given, arguments)
        if hook == "pre_gateway_dispatch":
            return _enter_message(arguments.get("event"))
        if hook in KANBAN_DISPATCHER_HOOKS:
            return Scope(profile=_assignee(arguments) or profiles.home_profile())
        if hook in KANBAN_RESULT_HOOKS:
            return self._complete(given, fallback_profile=_assignee(arguments))
        if hook == "on_kanban_dispatch_tick":
            # A tick is about the whole board, so it belongs to the profile that runs
            # the dispatcher.
            return Scope(profile=profiles.home_profile())
        if hook in MESSAGE_HOOKS:
            return self._complete(given, fallback_profile=_message_profile.get())
        if hook in SESSION_CLOSING_HOOKS:
            return self._closed_session_scope(given, arguments)
        if hook in SUBAGENT_HOOKS:
            return self._parent_scope(given, arguments)
        return self._turn_scope(given, arguments)

    def _closed_session_scope(
        self, given: Envelope, arguments: Mapping[str, Any]
    ) -> Scope:
        owner = self._session_owners.get(
            arguments.get("old_session_id") or given.session_id
        )
        if not profiles.is_multiplexed():
            return Scope(profiles.home_profile(), given.session_id)

        # Only `/new` is sure to close a session of the profile that it runs in. A task
        # that shuts the gateway down closes every profile's sessions, whichever
        # message or scope started that task.
        profile = ""
        if arguments.get("reason") == "new_session":
            profile = _message_profile.get() or profiles.scoped_profile()
        if not profile:
            profile = profiles.scoped_profile() if owner is None else owner

        scope = Scope(profile, given.session_id)
        if given.hook == "on_session_reset":
            # This hook names the new session, which may close before it has a turn.
            self._record_session_owner(scope)
        return scope

    def _parent_scope(self, given: Envelope, arguments: Mapping[str, Any]) -> Scope:
        """Returns the scope of the turn that starts or stops a subagent."""
        parent_ids = Envelope(
            hook=given.hook,
            profile="",
            session_id=given.parent_session_id,
            turn_id=str(arguments.get("parent_turn_id") or ""),
        )
        child_session_id = arguments.get("child_session_id")

        if given.hook == "subagent_stop":
            # A subagent has its parent's profile, which helps if the turn is unknown.
            child = self._subagents.get(child_session_id)
            child_profile = child.profile if child is not None else ""
            return self._complete(parent_ids, fallback_profile=child_profile)

        parent = self._complete(parent_ids)
        if child_session_id:
            child = Scope(
                profile=parent.profile,
                session_id=child_session_id,
                parent_session_id=parent.session_id,
            )
            self._subagents.put(child_session_id, child)
        return parent

    def _turn_scope(self, given: Envelope, arguments: Mapping[str, Any]) -> Scope:
        """Returns the scope of a hook that opens a turn or fires within one."""
        opens_turn = given.hook in TURN_OPENING_HOOKS
        if opens_turn:
            is_subagent = arguments.get("platform") == "subagent"
            scope = self._open_turn(given, is_subagent=is_subagent)
        else:
            scope = self._complete(given)

        # A scope that equals the current turn's has been recorded already.
        if given.turn_id and scope.profile and scope != _current_turn.get():
            self._turns.put(given.turn_id, scope)
            self._record_session_owner(scope)

        if given.hook == "on_session_end":
            # Despite its name, this hook ends a turn.
            _current_turn.set(None)
        elif given.turn_id or opens_turn:
            # Every hook with a turn id sets the variable again, because a subagent may
            # have run on this very thread and replaced it.
            _current_turn.set(scope)
        return scope

    def _open_turn(self, given: Envelope, *, is_subagent: bool) -> Scope:
        # A client of another profile could give its session a subagent's id. Hermes
        # scopes such a turn to its real profile, so the id counts only in a subagent
        # or outside any scope.
        if is_subagent or not profiles.scoped_profile():
            subagent = self._subagents.get(given.session_id)
            if subagent is not None:
                return subagent._replace(turn_id=given.turn_id)

        # A subagent that was never announced must not pass for the gateway's profile.
        profile = profiles.trusted_profile() if is_subagent else profiles.home_profile()
        scope = Scope(profile, given.session_id, given.turn_id, given.parent_session_id)
        self._record_session_owner(scope)
        return scope

    def _complete(self, given: Envelope, fallback_profile: str = "") -> Scope:
        """Fills in what Hermes left out, from the turn that the hook fires in.

        `fallback_profile` applies if neither Hermes nor a known turn gives a profile.
        """
        profile = profiles.trusted_profile()
        known = self._find_turn(given)
        # A turn of another profile must not lend its ids to this hook.
        if known is None or (profile and profile != known.profile):
            known = Scope(profile=fallback_profile)
        return Scope(
            profile=profile or known.profile,
            session_id=given.session_id or known.session_id,
            turn_id=given.turn_id or known.turn_id,
            parent_session_id=given.parent_session_id or known.parent_session_id,
        )

    def _find_turn(self, given: Envelope) -> Scope | None:
        """Looks for a hook's turn by its id, then in the context, then in subagents."""
        turn = self._turns.get(given.turn_id)
        if turn is not None:
            return turn
        turn = _current_turn.get()
        # A hook that names another session is not part of this context's turn.
        if turn is not None and given.session_id in ("", turn.session_id):
            return turn
        return self._subagents.get(given.session_id)

    def _record_session_owner(self, scope: Scope) -> None:
        if not scope.session_id or not scope.profile:
            return

        def new_owner(old_owner: str | None) -> str:
            if old_owner is None or old_owner == scope.profile:
                return scope.profile
            return AMBIGUOUS_OWNER

        self._session_owners.update(scope.session_id, new_owner)


def _enter_message(message_event: Any) -> Scope:
    """Returns a chat message's scope, and keeps it for the hooks that follow."""
    source = getattr(message_event, "source", None)
    routed_profile = getattr(source, "profile", None)
    if routed_profile and profiles.is_multiplexed():
        profile = str(routed_profile)
    else:
        profile = profiles.home_profile()
    _message_profile.set(profile)
    return Scope(profile=profile)


def _assignee(arguments: Mapping[str, Any]) -> str:
    """Returns the profile that a kanban task is assigned to, or the empty string."""
    return str(arguments.get("assignee") or "")
