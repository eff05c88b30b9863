# A head with /shared, and one compute node, with no CloudFormation. Terraform attaches the volume and the image's own
# munge key is used, so the only call that pcboot makes is for the compute type's size.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 5.0" }
  }
}

variable "image" { type = string }
variable "subnet" { type = string }
variable "key_name" { type = string }
variable "ssh_from" { type = string }

data "aws_subnet" "this" { id = var.subnet }

resource "aws_security_group" "members" {
  vpc_id = data.aws_subnet.this.vpc_id
  ingress {
    protocol  = "-1"
    from_port = 0
    to_port   = 0
    self      = true
  }
  ingress {
    protocol    = "tcp"
    from_port   = 22
    to_port     = 22
    cidr_blocks = [var.ssh_from]
  }
  egress {
    protocol    = "-1"
    from_port   = 0
    to_port     = 0
    cidr_blocks = ["0.0.0.0/0"]
  }
}

resource "aws_iam_role" "head" {
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Principal = { Service = "ec2.amazonaws.com" }, Action = "sts:AssumeRole" }]
  })
}

resource "aws_iam_role_policy" "head" {
  role = aws_iam_role.head.id
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "ec2:DescribeInstanceTypes", Resource = "*" }]
  })
}

resource "aws_iam_instance_profile" "head" { role = aws_iam_role_policy.head.role }

resource "aws_ebs_volume" "shared" {
  availability_zone = data.aws_subnet.this.availability_zone
  size              = 100
  type              = "gp3"
  encrypted         = true
  lifecycle { prevent_destroy = true }
}

resource "aws_instance" "head" {
  ami                    = var.image
  instance_type          = "m5.large"
  subnet_id              = var.subnet
  key_name               = var.key_name
  vpc_security_group_ids = [aws_security_group.members.id]
  iam_instance_profile   = aws_iam_instance_profile.head.name
  metadata_options { http_tokens = "required" }
  user_data = <<-END
    #!/usr/bin/pcboot run
    cluster: example
    storage:
      - {path: /shared, volume: ${aws_ebs_volume.shared.id}, attach: false, new: true}
    slurm:
      queues: [{name: cpu, instance_types: [m5.xlarge], max: 1}]
  END
}

resource "aws_volume_attachment" "shared" {
  instance_id                    = aws_instance.head.id
  volume_id                      = aws_ebs_volume.shared.id
  device_name                    = "/dev/sdf"
  stop_instance_before_detaching = true
}

resource "aws_instance" "compute" {
  ami                    = var.image
  instance_type          = "m5.xlarge"
  subnet_id              = var.subnet
  key_name               = var.key_name
  vpc_security_group_ids = [aws_security_group.members.id]
  metadata_options { http_tokens = "required" }
  user_data = <<-END
    #!/usr/bin/pcboot run
    node_type: compute
    head: ${aws_instance.head.private_ip}
    slurm: {node_name: cpu-1}
  END
}
