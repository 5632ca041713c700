# Runner profiles for `rensou build --profile NAME`: Beam's pipeline options, without the leading dashes.
# `--options FILE` overrides these values with a file of the same format. Command-line flags override both.

# Beam's local engine, in one process that opens no port.
direct:
  runner: DirectRunner
  direct_running_mode: in_memory
  direct_num_workers: 0  # number of concurrent recordings; 0 means the CPU count

# Flink inside Beam's job server, on this machine. Needs Java 25.
flink-local:
  runner: FlinkRunner
  flink_version: "2.2"
  flink_master: "[local]"
  environment_type: LOOPBACK
  private_network: true  # a Rensou option: isolates Beam's Java servers, which listen on all interfaces
  parallelism: 0  # 0 means the CPU count

# A Flink cluster with a worker pool alongside each TaskManager. Without `parallelism`, a job takes every free slot.
flink:
  runner: FlinkRunner
  flink_master: localhost:8081
  flink_submit_uber_jar: true  # so that the launcher needs no Java
  environment_type: EXTERNAL
  environment_config: localhost:50000
  rensou_distribute_spans: true  # one recording can occupy every TaskManager
  # A bundle's output reaches the next stage only when the bundle ends. Without `streaming`, Beam ignores the size and
  # puts all input in one bundle, which makes every stage a barrier. The job still ends with its input.
  streaming: true
  max_bundle_size: 1
  number_of_execution_retries: 0  # Flink would restart from the first input; the launcher resubmits only the rest
