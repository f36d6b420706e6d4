π∂
acfb9f95591c0fda-2on_stream_startwork"dHÔ‰Õßù’È˙R2
acfb9f95591c0fda/tmp/tmpni81kdmr
pid26419Z
n3Z

session_id"d"Z-
text%"Gr\u00fc\u00dfe, \"\u4e16\u754c\"\n"