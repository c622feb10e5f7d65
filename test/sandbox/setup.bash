# The first process of a sandbox. It starts in the repository, with objmount as $0.
repository=$PWD
exec 3<"$0"

# A copy of another test's mount would keep its daemon from ending.
findmnt --raw --noheadings --types fuse.objmount --output TARGET | while read -r point; do
	umount --internal-only --no-canonicalize --lazy "$(printf %b "$point")" 2>/dev/null || true
done

for folder in /run /tmp /mnt /var/lib; do mount -t tmpfs tmpfs $folder; done
mkdir -p /run/{bin,sbin,home} /mnt/data "$repository"
mount --no-canonicalize --rbind . "$repository"
touch /run/{bin/objmount,fstab,fuse.conf}
mount --no-canonicalize --bind /proc/self/fd/3 /run/bin/objmount
for file in fstab fuse.conf; do mount --bind /run/$file /etc/$file; done

for helper in mount.objmount {mount,umount}.fuse.objmount; do ln -s /run/bin/objmount /run/sbin/"$helper"; done
mount -t overlay -o lowerdir=/run/sbin:/sbin overlay /sbin

# A container's device is often root's alone, where udev would open it to all.
if mknod -m 666 /run/fuse c 10 229 2>/dev/null; then mount --bind /run/fuse /dev/fuse; fi

echo ready
read -r || true
