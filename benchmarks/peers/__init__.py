"""What the peers' processes run. They share the cluster's addresses, and none of Horolog's code."""

APP = "benchmarks.peers.app"
TASK = "nothing"
READY = "The peer is ready."
CLOCK_AHEAD = "PEER_CLOCK_AHEAD"
RESULT_BACKEND = "PEER_RESULT_BACKEND"
WITH_DJANGO = {"DJANGO_SETTINGS_MODULE": "benchmarks.peers.settings"}
