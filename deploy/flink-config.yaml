# Flink settings for Rensou. Append them to conf/config.yaml on every machine; flink_cluster.py does the same.
# Parallelism, bundle size and retries are set for each job, by the `flink` profile of beam_options.yaml.

# One slot for each core. The slots of a TaskManager share one Python process, with one model on each GPU.
taskmanager.numberOfTaskSlots: 16

# Pixels and features never pass through Flink. Its heap holds the captions and spans of the recordings in progress.
taskmanager.memory.process.size: 4g
taskmanager.memory.managed.fraction: 0.05

# A span is seconds of work in a few kilobytes. Small network buffers keep demuxing from running far ahead of features.
taskmanager.memory.segment-size: 4kb

# Every job loads its own copy of Beam's classes, and the default of 256m holds only a few.
taskmanager.memory.jvm-metaspace.size: 512m
jobmanager.memory.jvm-metaspace.size: 512m

# Remove a dead TaskManager after two unanswered heartbeats (4 s), so that the resubmitted job does not wait for it.
heartbeat.interval: 2s

# Flink's scripts set java.security.manager=allow, with which Java 24 and later do not start.
env.java.opts.jobmanager: -Djava.security.manager=disallow
env.java.opts.taskmanager: -Djava.security.manager=disallow
