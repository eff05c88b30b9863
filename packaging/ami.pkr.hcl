# Debian 12 with pcboot, Slurm, munge and NFS, for every node type. docs/ami.md has the commands.

packer {
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "~> 1.3"
    }
  }
}

variable "package" {
  type        = string
  description = "The DEB from `make packages`. Its architecture is the image's."
}

locals {
  architecture = length(regexall("arm64\\.deb$", var.package)) > 0 ? "arm64" : "amd64"
}

source "amazon-ebs" "debian" {
  ami_name      = "pcboot-debian-12-${local.architecture}-${formatdate("YYYYMMDD-hhmm", timestamp())}"
  instance_type = local.architecture == "arm64" ? "t4g.medium" : "t3.medium"
  imds_support  = "v2.0"

  ssh_username                              = "admin"
  ssh_clear_authorized_keys                 = true
  temporary_security_group_source_public_ip = true

  source_ami_filter {
    owners      = ["136693071363"] # Debian
    most_recent = true
    filters = {
      name = "debian-12-${local.architecture}-*"
    }
  }
}

build {
  sources = ["source.amazon-ebs.debian"]

  provisioner "file" {
    source      = var.package
    destination = "/tmp/pcboot.deb"
  }

  provisioner "shell" {
    inline = ["cloud-init status --wait || true"]
  }

  provisioner "shell" {
    script          = "${path.root}/provision"
    execute_command = "sudo bash '{{ .Path }}' /tmp/pcboot.deb"
  }
}
