from scheduling.models.action import Action, Notification
from scheduling.models.alert import Alert, Incident
from scheduling.models.change import Change
from scheduling.models.job import Job, JobState, Revision
from scheduling.models.node import Lease, Node
from scheduling.models.order import Chain, Order, OrderState
from scheduling.models.resources import Calendar, Grant, Lock, ProcessClass
from scheduling.models.run import Output, Reason, Run, RunState, Trigger
from scheduling.models.token import Token

__all__ = [
    "Action",
    "Alert",
    "Calendar",
    "Chain",
    "Change",
    "Grant",
    "Incident",
    "Job",
    "JobState",
    "Lease",
    "Lock",
    "Node",
    "Notification",
    "Order",
    "OrderState",
    "Output",
    "ProcessClass",
    "Reason",
    "Revision",
    "Run",
    "RunState",
    "Token",
    "Trigger",
]
