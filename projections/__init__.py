"""Events into ClickHouse, and the KPIs that are read from it. All of it can be rebuilt."""
