from poly_pipeline.model.events.contracts import Contract
from poly_pipeline.model.events.event import Event, Log, event_table
from poly_pipeline.model.events.words import value
from poly_pipeline.model.schema import INTEGER, TEXT

PINGS = event_table("pings", "One row per ping.", ("sender", TEXT, "Who."), ("size", INTEGER, "How large."))
PING = Log(
    (Contract("pinger", "0x" + "77" * 20),),
    "Ping(address* sender, uint256 size)",
    {"sender": value("sender"), "size": value("size")},
)
PINGED = Event(PINGS, (PING,))
