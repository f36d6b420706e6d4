"""The callbacks that Hermes calls. None of them raises: Hermes would log it and go on, which is to fail open."""

import functools
import json
import logging
import os
import threading
from collections.abc import Callable
from typing import Any

from hookwire import Decision, Envelope, Gateway
from hookwire._gateway import on_event_loop
from hookwire_hermes import _directives, _host
from hookwire_hermes._judged import Judged, fingerprint
from hookwire_hermes._presence import Presence
from hookwire_hermes._retries import Retries
from hookwire_hermes._scopes import TELLING_HOOKS, Scopes

log = logging.getLogger("hookwire")

BROKEN = "Blocked by hookwire because its bridge failed. Read Hermes's log."
BROKER_FAILURES = ("broker_unreachable", "broker_timeout")
MAX_DETACHED_CALLS = 64
# The tool that `hookwire doctor` pretends to call. No such tool exists, and the call is always blocked.
PROBE_TOOL = "hookwire_probe"

_installing = threading.Lock()


def install(ctx: Any, *, bypass: bool) -> None:
    with _installing:
        Registration(_bridge(bypass), ctx)


@functools.cache
def _bridge(bypass: bool) -> "Bridge":
    task = os.environ.get("HERMES_KANBAN_TASK")
    return Bridge(Gateway(labels={"host": "hermes", **({"kanban_task": task} if task else {})}), bypass=bypass)


class Registration:
    """The bridge's callbacks in one plugin manager. A later registration there silences this one."""

    def __init__(self, bridge: "Bridge", ctx: Any) -> None:
        self._bridge, self._ctx = bridge, ctx
        self._manager = getattr(ctx, "_manager", ctx)
        self._manager._hookwire_registration = self
        # Versions before middleware cannot have their calls checked at the last moment.
        self._lacks_wrapper = hasattr(ctx, "register_middleware")
        _host.adapt_dispatcher(self._manager)
        for hook in _host.hooks():
            ctx.register_hook(hook, self._callback(hook))
        for kind in _host.MIDDLEWARE if self._lacks_wrapper else ():
            ctx.register_middleware(kind, self._callback(kind))
        profile = _host.home_profile()
        bridge.presence.add(profile)
        if hasattr(ctx, "on_unload"):
            ctx.on_unload(lambda: bridge.presence.remove(profile))

    def _callback(self, hook: str) -> Callable[..., object]:
        def hookwire(**arguments: Any) -> object:
            if self._manager._hookwire_registration is not self:
                return None
            if self._lacks_wrapper and hook in ("tool_request", "pre_tool_call"):
                self._wrap_execution()
            if hook == "pre_tool_call":
                return _host.after_other_plugins(lambda: self._bridge.handle(hook, arguments))
            return self._bridge.handle(hook, arguments)

        return hookwire

    def _wrap_execution(self) -> None:
        """Registered this late so that it is the innermost wrapper, after all plugins have loaded."""
        try:
            with _installing:
                if self._lacks_wrapper:
                    self._ctx.register_middleware("tool_execution", self._bridge.execute)
                    self._lacks_wrapper = False
        except Exception:
            log.exception("cannot check that tools run with the arguments that were judged")


class Bridge:
    def __init__(self, gateway: Gateway, *, bypass: bool) -> None:
        self._gateway, self._bypass = gateway, bypass
        self._scopes, self._judged, self._retries = Scopes(), Judged(), Retries()
        self.presence = Presence()
        self._detached = threading.BoundedSemaphore(MAX_DETACHED_CALLS)

    def handle(self, hook: str, arguments: dict[str, Any]) -> object:
        envelope = None
        try:
            if hook not in TELLING_HOOKS and self._gateway.ignores(hook):
                return None
            envelope = self._scopes.envelope(hook, arguments)
            return self._handle(envelope, arguments)
        except Exception as error:
            log.exception("the bridge failed on %s", hook)
            return self._fail(hook, envelope, arguments, error)

    def _handle(self, envelope: Envelope, arguments: dict[str, Any]) -> object:
        if envelope.hook == "pre_tool_call" and envelope.tool == PROBE_TOOL:
            return self._probe(envelope)
        decided, observed = self._gateway.wants(envelope)
        if envelope.hook == "pre_tool_call":
            return self._pre_tool_call(envelope, arguments, decided)
        if not decided and not observed:
            return None
        if envelope.hook == "api_request_error":
            arguments = self._retries.annotate(envelope, arguments)
        payload = _directives.payload(envelope.hook, arguments)
        if not decided:
            self._gateway.emit(envelope, payload)
            return None
        if envelope.hook not in _directives.DIRECTIVES and on_event_loop():
            self._track_off_the_loop(envelope, payload)
            return None
        return self._apply(envelope, self._decide(envelope, payload), payload)

    def _probe(self, call: Envelope) -> object:
        try:
            message = self._gateway.probe(call)
        except ConnectionError as error:
            message = f"Blocked by hookwire because {error}."
        return {"action": "block", "message": message or "Blocked by hookwire because its broker knows no probes."}

    def _pre_tool_call(self, call: Envelope, arguments: dict[str, Any], decided: bool) -> object:
        if not call.call_id:
            _host.report_nested_result()
        refusal = self._judged.take_refusal(call)
        if not decided and not refusal:
            self._judged.note_unguarded(call)
            self._gateway.emit(call, arguments)
            return None
        args = arguments["args"]
        if refusal:
            decision = self._gateway.undecided(call, "it was blocked earlier").refused(refusal)
        else:
            _host.coerce(call.tool, args)
            decision = self._decide(call, arguments)
        if decision.verdict == "ask" and not _host.can_ask():
            decision = decision.refused(f"a human must agree, and this Hermes cannot ask one: {decision.message}")
        if decision.verdict != "block" and (rewritten := decision.value) is not None:
            _host.coerce(call.tool, rewritten)
            if fingerprint(rewritten) == fingerprint(decision.value):
                args.clear()
                args.update(rewritten)
            else:
                decision = decision.refused(
                    "Hermes would convert a rewritten argument after it was judged. Give it the tool's own type."
                )
        if decision.verdict == "allow" and all(failure for _, failure in decision.steps):
            self._judged.note_unguarded(call)
        else:
            self._judged.note(call, args, (decision.message or BROKEN) if decision.verdict == "block" else "")
        return self._apply(call, decision, arguments)

    def _decide(self, envelope: Envelope, payload: dict[str, Any]) -> Decision:
        if self._bypass and not self._gateway.is_live:
            return self._waive(envelope, self._gateway.undecided(envelope, "HOOKWIRE_BYPASS=1"))
        decision = self._gateway.decide(envelope, payload)
        if self._bypass and any(failure in BROKER_FAILURES for _, failure in decision.steps):
            return self._waive(envelope, decision)
        return decision

    def _waive(self, envelope: Envelope, decision: Decision) -> Decision:
        if decision.verdict == "block":
            log.warning(
                "HOOKWIRE_BYPASS=1 let %s %s of profile %r go on", envelope.hook, envelope.tool, envelope.profile
            )
        return decision.waived()

    def _apply(self, envelope: Envelope, decision: Decision, payload: dict[str, Any]) -> object:
        directive = _directives.DIRECTIVES.get(envelope.hook)
        returned = directive(envelope, decision) if directive else None
        if decision.cause == "failure":
            # Not the message, in which a plugin may have quoted the payload.
            log.warning("blocked %s of profile %r after a failure: %s", envelope.hook, envelope.profile, decision.steps)
            if envelope.hook == "tool_request":
                self._judged.refuse_later(envelope, (decision.message or "").partition(" because ")[2])
        try:
            self._gateway.settle(decision, payload)
        except Exception:
            # The verdict stands, even if the observers cannot be told.
            log.exception("cannot publish %s", envelope.hook)
        return returned

    def _track_off_the_loop(self, envelope: Envelope, payload: dict[str, Any]) -> None:
        """A tracker's answer changes nothing, and is not worth stalling every chat for."""

        def track() -> None:
            try:
                self._gateway.decide(envelope, captured)
            finally:
                self._detached.release()

        captured = dict(payload)
        self._gateway.emit(envelope, payload)
        if self._detached.acquire(blocking=False):
            threading.Thread(target=track, name="hookwire-track", daemon=True).start()
        else:
            log.warning("skipped the trackers of %s, because %d calls are waiting", envelope.hook, MAX_DETACHED_CALLS)

    def _fail(self, hook: str, envelope: Envelope | None, arguments: dict[str, Any], error: Exception) -> object:
        """The failure policy, for an error of our own."""
        try:
            envelope = envelope or Envelope.of(hook, "", arguments)
            decision = self._gateway.undecided(envelope, f"the bridge raised {type(error).__name__}")
            if self._bypass and not self._gateway.is_live:
                decision = self._waive(envelope, decision)
            if hook == "pre_tool_call" and decision.verdict == "allow":
                self._judged.note_unguarded(envelope)
            return self._apply(envelope, decision, arguments)
        except Exception:
            log.exception("the bridge could not apply the failure policy to %s", hook)
            return {"action": "block", "message": BROKEN} if hook == "pre_tool_call" else None

    def execute(self, *, next_call: Callable[[Any], object], **arguments: Any) -> object:
        """The innermost `tool_execution` wrapper."""
        try:
            call = self._scopes.envelope("pre_tool_call", arguments)
            objection = self._judged.objection(call, arguments["args"])
            is_from_model = bool(call.call_id or arguments.get("turn_id"))
            will_be_judged = objection is None and is_from_model and _host.wraps_guards()
            if objection is None and not will_be_judged:
                objection = self._judge_late(call, arguments)
        except Exception:
            log.exception("the bridge failed before running a tool")
            objection = BROKEN
        if objection:
            return json.dumps({"error": objection})
        with self._judged.past_the_check(call):
            return next_call(arguments["args"])

    def _judge_late(self, call: Envelope, arguments: dict[str, Any]) -> str:
        """For a call that came by a way without `pre_tool_call`, or so long ago that it was forgotten."""
        arguments.pop("original_args", None)
        directive = self.handle(call.hook, arguments)
        if isinstance(directive, dict) and directive["action"] != "modify":
            return str(directive["message"])
        return ""
