"""An IRC server for tests that need a chat platform, with a human at the other end."""

import socket
import threading
from contextlib import contextmanager

from rig import until


class Irc:
    """Just enough of an IRC server, on loopback, for one bot."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._bot = None
        # Each line that the bot has said in its channel.
        self.said = []
        threading.Thread(target=self._serve, daemon=True).start()

    def platforms(self, channel):
        """Returns Hermes's `platforms`, with a bot that joins this channel."""
        server = {
            "server": "127.0.0.1",
            "port": self.port,
            "nickname": "bot",
            "channel": channel,
            "use_tls": False,
        }
        return {"irc": {"enabled": True, "extra": server}}

    @contextmanager
    def gateway(self, hermes, channel):
        """Runs Hermes's gateway with this server as a platform."""

        def has_started():
            logs = hermes.root.glob("logs/*.log")
            return any("Press Ctrl+C" in log.read_text() for log in logs)

        with hermes.gateway(
            GATEWAY_ALLOW_ALL_USERS="true", IRC_SERVER="127.0.0.1", IRC_CHANNEL=channel
        ):
            until(has_started)
            yield

    def _serve(self):
        with self._listener, self._listener.accept()[0] as bot, bot.makefile() as lines:
            try:
                for line in lines:
                    if line.startswith("USER"):
                        bot.sendall(b":irc 001 bot :Welcome\r\n")
                    elif line.startswith("JOIN"):
                        self._bot = bot
                    elif line.startswith("PRIVMSG"):
                        self.said.append(line)
            except ConnectionResetError:
                pass  # The gateway was stopped.

    def tell(self, channel, text):
        """Says something to the bot, once it has joined."""
        bot = until(lambda: self._bot, "the bot joins")
        bot.sendall(f":user!u@host PRIVMSG {channel} :bot: {text}\r\n".encode())
