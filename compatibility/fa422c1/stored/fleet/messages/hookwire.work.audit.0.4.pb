นถ
acfb9f95591c0fda-8on_stream_startwork"bH๔ซ๏งี้๚R2
acfb9f95591c0fda/tmp/tmpni81kdmr
pid26419Z
n9Z

session_id"b"Z-
text%"Gr\u00fc\u00dfe, \"\u4e16\u754c\"\n"