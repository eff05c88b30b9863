# packaging/package stages the files in the directory "tree".

# Amazon Linux 2's rpm knows no zstd.
%define _binary_payload w9.gzdio
%define _build_id_links none
%define _buildhost reproducible
%define _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm
%define __os_install_post %{nil}

Name: pcboot
Version: %{pcboot_version}
Release: 1
Summary: Turns a new EC2 instance into a node of a Slurm cluster
License: Apache-2.0
Group: System/Boot
Requires: ca-certificates, systemd, util-linux
Recommends: e2fsprogs, mdadm, nfs-utils, nftables, xfsprogs

%description
pcboot attaches EBS volumes, builds RAID, shares them over NFS, sets Slurm's
RealMemory, and tells CloudFormation how each step went.

%package cfn
Summary: The CloudFormation helpers of pcboot, under their usual names
Group: System/Boot
BuildArch: noarch
Requires: pcboot >= %{version}
Conflicts: aws-cfn-bootstrap

%description cfn
Puts cfn-init, cfn-signal, cfn-get-metadata and cfn-hup in /opt/aws/bin.

%install
cp -a %{tree}/. %{buildroot}

%files
/usr/bin/pcboot
/usr/lib/systemd/system/pcboot.service
/usr/lib/systemd/system/multi-user.target.wants/pcboot.service
/usr/share/bash-completion/completions/pcboot
/usr/share/fish/vendor_completions.d/pcboot.fish
/usr/share/zsh/site-functions/_pcboot
/usr/share/pcboot
%doc /usr/share/doc/pcboot
%doc /usr/share/man/man1/*
%license /usr/share/licenses/pcboot

%files cfn
/opt/aws/bin/*
/usr/lib/systemd/system/cfn-hup.service

%changelog
* Fri Jan 01 2027 The pcboot project - %{pcboot_version}-1
- See CHANGELOG.md.
