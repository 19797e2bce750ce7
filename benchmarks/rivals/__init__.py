"""What users would pick instead of Headrace, each set up for throughput. All are at least once.

They run in an environment of their own, and take the arguments ADDRESS TOPIC DATABASE TABLE COUNT.
Being told the count spares them from finding the topic's end. The benchmark bounds their run.
"""
