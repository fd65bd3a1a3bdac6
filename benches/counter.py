"""A record processor that only counts: it appends each batch's size to the file `counts`.

With a stream and an application's name as arguments it runs under kcl-rs, and otherwise under a daemon.
"""

import os
import sys

if sys.argv[1:]:
    from kcl_rs import RecordProcessorBase, Scheduler
else:
    from amazon_kclpy.kcl import KCLProcess
    from amazon_kclpy.v3.processor import RecordProcessorBase


class Counter(RecordProcessorBase):
    def initialize(self, initialize_input):
        self.counts = os.open("counts", os.O_WRONLY | os.O_APPEND)

    def process_records(self, process_records_input):
        os.write(self.counts, b"%d\n" % len(process_records_input.records))

    def shard_ended(self, shard_ended_input):
        shard_ended_input.checkpointer.checkpoint()

    def shutdown_requested(self, shutdown_requested_input):
        shutdown_requested_input.checkpointer.checkpoint()

    def lease_lost(self, lease_lost_input):
        pass


if sys.argv[1:]:
    stream, application = sys.argv[1:]
    Scheduler(stream, application, Counter, region="us-east-1", initial_position="TRIM_HORIZON").run()
else:
    KCLProcess(Counter()).run()
