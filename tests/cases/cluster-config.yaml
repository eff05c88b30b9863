Region: eu-west-1
Image: {Os: ubuntu2404}
HeadNode:
  InstanceType: m5.large
  Networking: {SubnetId: subnet-0123456789abcdef0}
  Dcv: {Enabled: false}
  CustomActions:
    OnNodeConfigured:
      Script: s3://site/setup.sh
      Args: ["two words", "$(touch /run/injected)", 7]
    OnNodeUpdated: {Script: s3://site/update.sh}
Scheduling:
  Scheduler: slurm
  SlurmSettings:
    ScaledownIdletime: 5
    EnableMemoryBasedScheduling: true
    CustomSlurmSettings:
      - KillWait: 60
      - {NodeName: outside-1, CPUs: 4}
  SlurmQueues:
    - Name: cpu
      JobExclusiveAllocation: true
      ComputeResources:
        - {Name: small, InstanceType: c5.large, MinCount: 2, MaxCount: 8, DisableSimultaneousMultithreading: true}
        - {Name: large, Instances: [{InstanceType: m5.4xlarge}, {InstanceType: r5.2xlarge}], SchedulableMemory: 60000}
    - Name: gpu
      CapacityType: SPOT
      CustomSlurmSettings: {MaxTime: "12:00:00"}
      CustomActions:
        OnNodeStart:
          Sequence: [{Script: s3://site/setup.sh, Args: null}, {Script: "https://example.org/driver.sh"}]
      ComputeResources: [{Name: t4, InstanceType: g4dn.xlarge, MaxCount: 2, Efa: {Enabled: true}}]
SharedStorage:
  - {Name: data, StorageType: Ebs, MountDir: data, EbsSettings: {VolumeId: vol-0a1b2c3d4e5f60001}}
  - {Name: made, StorageType: Ebs, MountDir: /raid, EbsSettings: {Size: 100, Raid: {Type: 0}}}
  - {Name: efs, StorageType: Efs, MountDir: /efs, EfsSettings: {FileSystemId: fs-0aaa1111bbbb2222c, EncryptionInTransit: true}}
