"""What the web process serves to programs: the REST API, `/healthz` and `/metrics`.

It translates a request, calls a layer below, and decides nothing.
"""
