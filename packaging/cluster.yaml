AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  A Slurm cluster that pcboot boots: a head with /shared and a RAID 0 at /raid, and compute nodes that come and go with
  the jobs. The volumes and their key outlive the stack. Run `pcboot fleet stop` on the head before you delete it.

Parameters:
  Image:
    Type: AWS::EC2::Image::Id
    Description: An image with pcboot, Slurm, munge and NFS, such as ami.pkr.hcl builds
  Vpc:
    Type: AWS::EC2::VPC::Id
  Subnet:
    Type: AWS::EC2::Subnet::Id
    Description: It must reach EC2, KMS and CloudFormation, by NAT, VPC endpoints or public addresses
  Zone:
    Type: AWS::EC2::AvailabilityZone::Name
    Description: The subnet's zone
  KeyName:
    Type: AWS::EC2::KeyPair::KeyName
  SshFrom:
    Type: String
    Description: The network that may reach the head by ssh, such as 203.0.113.7/32
    AllowedPattern: ^\d+\.\d+\.\d+\.\d+/(8|9|[123]\d)$
  RootDevice:
    Type: String
    Description: The image's root device
    Default: /dev/xvda
    AllowedValues: [/dev/xvda, /dev/sda1]
  HeadType:
    Type: String
    Default: m5.large
  ComputeType:
    Type: String
    Default: m5.xlarge
  MinNodes:
    Type: Number
    Default: 0
    MinValue: 0
  MaxNodes:
    Type: Number
    Default: 8
    MinValue: 1
  IdleTime:
    Type: String
    Description: How long a node may be idle before it is terminated
    Default: 10m
    AllowedPattern: ^\d+[smh]$
  VolumeSize:
    Type: Number
    Description: GiB, for /shared and for each of the two members of /raid
    Default: 100

Resources:
  Key:
    Type: AWS::KMS::Key
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Description: {Fn::Sub: "The volumes and the munge key of the cluster ${AWS::StackName}"}
      EnableKeyRotation: true
      KeyPolicy:
        Version: "2012-10-17"
        Statement:
          - Sid: LetIamDecide
            Effect: Allow
            Principal: {AWS: {Fn::Sub: "arn:${AWS::Partition}:iam::${AWS::AccountId}:root"}}
            Action: kms:*
            Resource: "*"

  Shared:
    Type: AWS::EC2::Volume
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      AvailabilityZone: {Ref: Zone}
      Size: {Ref: VolumeSize}
      VolumeType: gp3
      Encrypted: true
      KmsKeyId: {Fn::GetAtt: [Key, Arn]}
      Tags: [{Key: Name, Value: {Fn::Sub: "${AWS::StackName} /shared"}}]
  RaidA:
    Type: AWS::EC2::Volume
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      AvailabilityZone: {Ref: Zone}
      Size: {Ref: VolumeSize}
      VolumeType: gp3
      Encrypted: true
      KmsKeyId: {Fn::GetAtt: [Key, Arn]}
      Tags: [{Key: Name, Value: {Fn::Sub: "${AWS::StackName} /raid, 1 of 2"}}]
  RaidB:
    Type: AWS::EC2::Volume
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      AvailabilityZone: {Ref: Zone}
      Size: {Ref: VolumeSize}
      VolumeType: gp3
      Encrypted: true
      KmsKeyId: {Fn::GetAtt: [Key, Arn]}
      Tags: [{Key: Name, Value: {Fn::Sub: "${AWS::StackName} /raid, 2 of 2"}}]

  # NFS and Slurm believe whoever can reach them, so this group is the cluster's boundary.
  Members:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The nodes of the cluster, which may reach one another
      VpcId: {Ref: Vpc}
  AmongMembers:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: {Ref: Members}
      SourceSecurityGroupId: {Ref: Members}
      IpProtocol: "-1"
  Ssh:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: ssh to the head
      VpcId: {Ref: Vpc}
      SecurityGroupIngress: [{IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: SshFrom}}]

  # The head names the launch template, and the launch template needs the head's address. This gives it first.
  HeadInterface:
    Type: AWS::EC2::NetworkInterface
    Properties:
      SubnetId: {Ref: Subnet}
      GroupSet: [{Ref: Members}, {Ref: Ssh}]

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      Policies:
        - PolicyName: pcboot
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Look
                Effect: Allow
                Action: [ec2:DescribeInstances, ec2:DescribeInstanceTypes, ec2:DescribeVolumes]
                Resource: "*"
              - Sid: AttachTheseVolumes
                Effect: Allow
                Action: [ec2:AttachVolume, ec2:DetachVolume]
                Resource:
                  - {Fn::Sub: "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/${Shared}"}
                  - {Fn::Sub: "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/${RaidA}"}
                  - {Fn::Sub: "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/${RaidB}"}
                  - {Fn::Sub: "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"}
              - Sid: LetEc2UseTheKey
                Effect: Allow
                Action: kms:CreateGrant
                Resource: {Fn::GetAtt: [Key, Arn]}
                Condition: {Bool: {kms:GrantIsForAWSResource: "true"}}
              - Sid: CheckTheKey
                Effect: Allow
                Action: kms:DescribeKey
                Resource: {Fn::GetAtt: [Key, Arn]}
              - Sid: MungeKey
                Effect: Allow
                Action: [kms:Decrypt, kms:GenerateDataKey]
                Resource: {Fn::GetAtt: [Key, Arn]}
                Condition: {StringEquals: {kms:EncryptionContext:pcboot:cluster: {Ref: AWS::StackName}}}
              - Sid: LaunchFromTheTemplate
                Effect: Allow
                Action: ec2:RunInstances
                Resource: "*"
                Condition:
                  ArnLike:
                    ec2:LaunchTemplate:
                      Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/${Compute}
              - Sid: TagAtLaunch
                Effect: Allow
                Action: ec2:CreateTags
                Resource: {Fn::Sub: "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:*/*"}
                Condition: {StringEquals: {ec2:CreateAction: RunInstances}}
              - Sid: GiveNodesTheirRole
                Effect: Allow
                Action: iam:PassRole
                Resource: {Fn::GetAtt: [ComputeRole, Arn]}
              - Sid: EndThisStacksNodes
                Effect: Allow
                Action: ec2:TerminateInstances
                Resource: {Fn::Sub: "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"}
                Condition: {StringEquals: {aws:ResourceTag/aws:ec2launchtemplate:id: {Ref: Compute}}}
              - Sid: Signal
                Effect: Allow
                Action: cloudformation:SignalResource
                Resource: {Ref: AWS::StackId}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [{Ref: HeadRole}]

  ComputeRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      Policies:
        - PolicyName: pcboot
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: MungeKey
                Effect: Allow
                Action: kms:Decrypt
                Resource: {Fn::GetAtt: [Key, Arn]}
                Condition: {StringEquals: {kms:EncryptionContext:pcboot:cluster: {Ref: AWS::StackName}}}
  ComputeProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [{Ref: ComputeRole}]

  Compute:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: {Ref: Image}
        KeyName: {Ref: KeyName}
        IamInstanceProfile: {Arn: {Fn::GetAtt: [ComputeProfile, Arn]}}
        MetadataOptions: {HttpTokens: required}
        NetworkInterfaces: [{DeviceIndex: 0, SubnetId: {Ref: Subnet}, Groups: [{Ref: Members}]}]
        BlockDeviceMappings: [{DeviceName: {Ref: RootDevice}, Ebs: {VolumeType: gp3, Encrypted: true}}]
        TagSpecifications:
          - {ResourceType: instance, Tags: [{Key: Name, Value: {Fn::Sub: "${AWS::StackName} compute"}}]}
        UserData:
          Fn::Base64:
            Fn::Sub: |
              #!/usr/bin/pcboot run
              node_type: compute
              head: ${HeadInterface.PrimaryPrivateIpAddress}

  # The gate: the stack waits here for the head's one final answer.
  Head:
    Type: AWS::EC2::Instance
    DependsOn: AmongMembers
    CreationPolicy:
      ResourceSignal: {Timeout: PT35M}
    Properties:
      ImageId: {Ref: Image}
      InstanceType: {Ref: HeadType}
      KeyName: {Ref: KeyName}
      IamInstanceProfile: {Ref: HeadProfile}
      MetadataOptions: {HttpTokens: required}
      NetworkInterfaces: [{DeviceIndex: "0", NetworkInterfaceId: {Ref: HeadInterface}}]
      BlockDeviceMappings: [{DeviceName: {Ref: RootDevice}, Ebs: {VolumeType: gp3, Encrypted: true}}]
      Tags: [{Key: Name, Value: {Fn::Sub: "${AWS::StackName} head"}}]
      UserData:
        Fn::Base64:
          Fn::Sub: |
            #!/usr/bin/pcboot run
            cluster: ${AWS::StackName}
            state_dir: /shared/.pcboot
            storage:
              - path: /shared
                volume: ${Shared}
              - path: /raid
                raid: {level: 0, volumes: [${RaidA}, ${RaidB}]}
              - path: /home
              - path: /scratch
                instance_store: true
            slurm:
              munge_key: {kms: "${Key.Arn}"}
              queues:
                - name: cpu
                  instance_types: [${ComputeType}]
                  launch_template: ${Compute}
                  min: ${MinNodes}
                  max: ${MaxNodes}
                  idle_time: ${IdleTime}
            signal:
              - {stack: ${AWS::StackName}, resource: Head}
              - {stack: ${AWS::StackName}, resource: HeadSteps, count: 13}

  # Each step is an event here, and a failure's names its cause. It must not depend on Head, or it would start too late.
  HeadSteps:
    Type: AWS::CloudFormation::WaitCondition
    DependsOn: [HeadProfile, HeadInterface]
    CreationPolicy:
      ResourceSignal: {Count: 13, Timeout: PT35M}

Outputs:
  HeadInstance:
    Value: {Ref: Head}
  HeadAddress:
    Value: {Fn::GetAtt: [HeadInterface, PrimaryPrivateIpAddress]}
