# A controller, two edges and six devices. docs/testbeds.md has the variables.
x-service: &service
  image: splitbed
  # `up` builds it only if it is missing. A build can change its id, and compose would then replace
  # the running containers when it is only asked to scale them.
  pull_policy: never
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  stop_grace_period: 8s
  environment: &environment
    SPLITBED_DATA_MOUNT: /data
    XDG_CACHE_HOME: /cache
    SPLITBED_PRIVATE_NETWORK: 1  # only these containers are on it, so they need no TLS

x-token: &token token:/run/splitbed
# Under SELinux, `z` labels a folder of the host so that containers may use it.
x-data: &data ${SPLITBED_DATA:-./data}:/data:ro,z

# A service is healthy if it opens an HTTP/2 connection. Starting Python in every container, to
# ask more, would take enough CPU to disturb the links.
x-health: &health {interval: 30s, timeout: 10s, retries: 2, start_period: 60s}

x-worker: &worker
  <<: *service
  cap_add: [NET_ADMIN]  # to shape its own interface
  # BBR would pace and probe on its own, on top of the shaper.
  sysctls: {net.ipv4.tcp_congestion_control: reno}
  volumes: [*token, *data, "cache:/cache:ro"]
  healthcheck:
    <<: *health
    test: [CMD, bash, -c, "read -rN1 </dev/tcp/127.0.0.1/50052"]

services:
  controller:
    <<: *service
    build: .
    command: [splitbed-controller]
    restart: on-failure:3
    # The container starts as root only to become the owner of ./runs, and to forward signals.
    user: root
    cap_add: [SETUID, SETGID, KILL]
    security_opt: [no-new-privileges]
    labels: {splitbed.role: controller}
    ports:
      - 127.0.0.1:${SPLITBED_PORT:-50051}:50051
      # The same number inside and out, so that the address it prints is right on the host.
      - 127.0.0.1:${SPLITBED_DASHBOARD_PORT:-8051}:${SPLITBED_DASHBOARD_PORT:-8051}
    environment:
      <<: *environment
      SPLITBED_SCENARIO: ${SPLITBED_SCENARIO-quickstart}
      SPLITBED_MIRROR: ${SPLITBED_MIRROR:-}
      SPLITBED_CLOCK: ${SPLITBED_CLOCK:-}
      SPLITBED_DASHBOARD_PORT: ${SPLITBED_DASHBOARD_PORT:-8051}
      MPLCONFIGDIR: /tmp/matplotlib
    working_dir: /project
    volumes:
      - *token
      - *data
      - cache:/cache
      - .:/project:ro,z
      - ./runs:/project/runs:z
      # Mounted twice so that its owner can be read, since /project may be closed to other users.
      - ./runs:/runs:ro,z
      # An anonymous volume survives when compose replaces the container, but not `down`.
      - /unfinished
    # The controller then stops first, and can still fetch the model of an interrupted run.
    depends_on: [device, edge]
    healthcheck:
      <<: *health
      test: [CMD, bash, -c, "read -rN1 </dev/tcp/127.0.0.1/50051"]

  edge:
    <<: *worker
    command: python -m edge_server --controller controller:50051 --listen 0.0.0.0:50052 --shaper htb
    deploy: {replicas: 2}

  device:
    <<: *worker
    command: python -m device_agent --controller controller:50051 --listen 0.0.0.0:50052 --shaper htb
    deploy: {replicas: 6}

volumes:
  token:
  cache:
