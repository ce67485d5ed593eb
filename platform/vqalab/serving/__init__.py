"""Serves bundles over HTTP, as a Ray Serve application.

`launching` turns a bundle or a deployment file into a `Launch`, and `server` deploys it. In each
replica, a request passes through `guard`, then `routes`, and then waits for a batch in `service`.
"""
