import socket
import threading

from rig import until


class Irc:
    """Just enough of an IRC server, on loopback, for one bot."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._bot, self.said = None, []
        threading.Thread(target=self._serve, daemon=True).start()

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
        until(lambda: self._bot, "the bot joins").sendall(f":user!u@host PRIVMSG {channel} :bot: {text}\r\n".encode())
