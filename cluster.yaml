# A Ray cluster on AWS: a CPU head, and spot GPU workers that come and go with the work.
# Fill in the two values in capitals, then see docs/clusters.md:
#
#   vqalab requirements > requirements.txt
#   ray up cluster.yaml
#   ray dashboard cluster.yaml      # keeps an SSH tunnel open
#   vqalab submit STUDY --workspace /mnt/shared/workspace
cluster_name: vqalab
max_workers: 8
idle_timeout_minutes: 5
auth_mode: token

# The launcher's security group lets in SSH and the cluster's own nodes, and nothing else.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # a stopped node's disk would go on costing money
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 8}
    node_config:
      InstanceType: r6i.2xlarge
      # An Ubuntu image of your region with a current NVIDIA driver.
      ImageId: &image IMAGE_ID
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
      # For a workspace on S3, set this on both the head and the workers. Its role must be allowed
      # to use the bucket, to launch instances, and to pass itself on (iam:PassRole). Ray's default
      # role for the head may pass on no role, so workers with a profile would never launch.
      # IamInstanceProfile: {Name: PROFILE}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g5.4xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      # With a workspace on S3, the features are cached here.
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 500}}]
      # IamInstanceProfile: {Name: PROFILE}

file_mounts:
  ~/requirements.txt: ./requirements.txt

setup_commands:
  - sudo apt-get -o DPkg::Lock::Timeout=600 update
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y nfs-common python3-venv openjdk-25-jre-headless
  # An EFS file system, whose own security group must let in the cluster's on port 2049.
  - >-
    sudo mkdir -p /mnt/shared && (mountpoint -q /mnt/shared ||
    sudo mount -t nfs4 -o nfsvers=4.1,hard,noresvport,lookupcache=positive
    EFS_DNS_NAME:/ /mnt/shared) &&
    sudo chown ubuntu /mnt/shared
  # Each job carries vqalab itself, so the nodes need only its libraries.
  - test -d ~/uv || (python3 -m venv ~/uv && ~/uv/bin/pip install uv)
  - test -d ~/venv || ~/uv/bin/uv venv --python 3.14 ~/venv
  - ~/uv/bin/uv pip install --compile-bytecode --python ~/venv -r ~/requirements.txt boto3
  - grep -q venv/bin ~/.bashrc || echo 'export PATH="$HOME/venv/bin:$PATH"' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_REPORT_URL=disabled ray start --head --port=6379
    --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  # A worker that is set up weeks after the head may get a later patch release of Python.
  - >-
    ulimit -n 65536; RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
    ray start --address=$RAY_HEAD_IP:6379
