"""The real ClickHouse engine behind its HTTP interface, as far as clickhouse-connect uses it.

chDB cannot listen, so this stands in for a server. Arguments: folder, port.
"""
