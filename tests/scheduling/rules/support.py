from datetime import datetime


def at(text):
    return datetime.fromisoformat(text)


def following(rule, after, count):
    """The next `count` due times, or fewer when the rule ends."""
    times = []
    while len(times) < count and (after := rule.next_after(after)):
        times.append(after)
    return times


def shown(rule, after, count):
    return [time.isoformat() for time in following(rule, at(after), count)]


def dates(rule, after, count):
    return [time[:10] for time in shown(rule, after, count)]
