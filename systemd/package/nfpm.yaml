# The build script runs nfpm in a folder that has the files under root.
name: objmount
version: ${VERSION}
arch: ${ARCH}
section: utils
maintainer: objmount <objmount@localhost>
homepage: https://github.com/objmount/objmount
description: |
  Mounts GCS, S3 and Azure buckets as folders
  Unmodified programs read and write objects at the speed of a parallel client.
  Includes the helpers for fstab, and systemd services.
# Root mounts without it, so that dpkg -i needs nothing else.
recommends: [fuse3, ca-certificates]
contents:
  - {src: root/usr, dst: /usr, type: tree}
  - {dst: /etc/objmount, type: dir}
scripts:
  postinstall: postinstall
deb:
  triggers:
    interest_noawait: [/etc/updatedb.conf]
