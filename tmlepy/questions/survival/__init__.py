"""Time-to-event outcomes (chapters 16 to 18, 20 and A.12).

Time is cut into periods, and arrays over them are (periods, people). Within a period, a person
may first be lost, may then have the event, and may last have a competing one.
"""
