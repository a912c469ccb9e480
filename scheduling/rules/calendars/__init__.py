"""Calendar strings: the `repeat_interval` language of Oracle's DBMS_SCHEDULER."""
