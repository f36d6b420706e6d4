(
workon_stream_start"source_unsent(