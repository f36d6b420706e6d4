"""An observer on the Python SDK that scores each turn when its session has closed."""

import hookwire

plugin = hookwire.Plugin()
answers = {}


@plugin.observe("post_llm_call")
def remember(event):
    answers[event.session_id] = event


@plugin.observe("on_session_finalize")
def judge(event):
    host = answers.pop(event.session_id).host
    host.score("length", 0.5, "Short, with ghp_" + "Zq9X" * 9)
    host.score("is_polite", True)
    host.score("tone", "dry")
    host.note("n" * 600)


plugin.run()
