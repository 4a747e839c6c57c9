# The config of dsh-a2a. Each credential that it names is a key of the Secret `dsh-a2a`.
listen: 0.0.0.0:9900
metricsListen: 0.0.0.0:9903
store: postgresql://a2a@postgres/a2a

peers:
  first:
    tokenEnv: A2A_PEER_FIRST

agents:
  default:
    preset: standard
    isolation:
      sandbox: bubblewrap # where no jail starts, the agent says so and takes no task
    card:
      name: DeepSeek Harness
      description: A general agent that can reason, write and work with files.
