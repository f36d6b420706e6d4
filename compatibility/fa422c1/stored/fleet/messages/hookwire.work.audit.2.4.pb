π∂
acfb9f95591c0fda-5on_stream_startwork"cHÛñﬂßù’È˙R2
acfb9f95591c0fda/tmp/tmpni81kdmr
pid26419Z
n6Z

session_id"c"Z-
text%"Gr\u00fc\u00dfe, \"\u4e16\u754c\"\n"