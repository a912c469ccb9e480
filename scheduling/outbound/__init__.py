"""Delivery to the outside, with retries: HTTP requests and Apprise messages.

It writes only the delivery state of the rows that it is given.
"""
