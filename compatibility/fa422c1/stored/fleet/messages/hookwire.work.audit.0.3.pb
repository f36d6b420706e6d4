№¶
acfb9f95591c0fda-4on_stream_startwork"bH­тШ§ќХйъR2
acfb9f95591c0fda/tmp/tmpni81kdmr
pid26419Z
n5Z

session_id"b"Z-
text%"Gr\u00fc\u00dfe, \"\u4e16\u754c\"\n"