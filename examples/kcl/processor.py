#!/usr/bin/env python3
"""A KCL record processor that prints what it gets. docs/kcl.md has the commands to run it."""

import sys

from amazon_kclpy import kcl
from amazon_kclpy.v3 import processor


class Printer(processor.RecordProcessorBase):
    def initialize(self, initialize_input):
        pass

    def process_records(self, process_records_input):
        for record in process_records_input.records:
            # Stdout belongs to the protocol.
            print("got", record.binary_data.decode(errors="replace"), file=sys.stderr, flush=True)
        process_records_input.checkpointer.checkpoint()

    def shard_ended(self, shard_ended_input):
        shard_ended_input.checkpointer.checkpoint()

    def shutdown_requested(self, shutdown_requested_input):
        shutdown_requested_input.checkpointer.checkpoint()

    def lease_lost(self, lease_lost_input):
        pass


if __name__ == "__main__":
    kcl.KCLProcess(Printer()).run()
