from hookwire._answer import Answer, add_context, allow, ask, block, replace
from hookwire._event import Event, Gap
from hookwire._gateway import Envelope, Gateway
from hookwire._native import Decision
from hookwire._plugin import Plugin
__all__ = ['Answer', 'Decision', 'Envelope', 'Event', 'Gap', 'Gateway', 'Plugin', 'add_context', 'allow', 'ask', 'block', 'replace']
