# Ray's cluster launcher on machines of your own: 'ray up examples/cluster.yaml'. docs/cluster.md has the next steps.
# Every machine mounts /shared, which holds the data, the output and a checkout on which 'make setup' has run.
cluster_name: sgg
auth_mode: token

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [FIRST_WORKER_ADDRESS, SECOND_WORKER_ADDRESS]
auth:
  ssh_user: USER

head_start_ray_commands:
  - /shared/sgg/.venv/bin/ray stop
  - >-
    source /shared/sgg/.venv/bin/activate && ulimit -n 65536 &&
    SGG_DATA=/shared/data RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL= RAY_GRAFANA_HOST=DISABLED
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - /shared/sgg/.venv/bin/ray stop
  - >-
    source /shared/sgg/.venv/bin/activate && ulimit -n 65536 &&
    RAY_USAGE_STATS_ENABLED=0 ray start --address=$RAY_HEAD_IP:6379
