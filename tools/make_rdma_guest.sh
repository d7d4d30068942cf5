#!/bin/sh
# make_rdma_guest.sh FOLDER: puts Debian's kernel and an initramfs with Soft-RoCE in FOLDER, for `make test-rdma`.
# The kernel is only unpacked, and the system's own package state is not touched.
set -eu
PATH=$PATH:/usr/sbin
guest=$(realpath -m "$1")
init=$(realpath "$(dirname "$0")/../tests/rdma/init.sh")
mkdir -p "$guest/apt/lists/partial"
cd "$guest"

if [ ! -e vmlinuz ]; then
  apt="-qq -o APT::Sandbox::User=$(id -un) -o Dir::State::Lists=$guest/apt/lists -o Dir::Cache=$guest/apt"
  apt-get $apt update
  package=$(apt-cache $apt depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2; exit }')
  echo "Unpacking $package in $guest"
  apt-get $apt download "$package"
  rm -rf kernel modules && dpkg-deb --extract "$package"_*.deb kernel
  [ -e kernel/lib ] || ln -s usr/lib kernel/lib
  release=$(ls kernel/lib/modules)
  depmod --basedir kernel "$release"
  mkdir modules
  # Numbered in the order of loading.
  modprobe --dirname kernel --set-version "$release" --show-depends --all \
    virtio_pci 9pnet_virtio 9p dummy crc32_generic rdma_rxe rdma_ucm |
    awk '$1 == "insmod" && !seen[$2]++ { print $2, 100 + NR }' |
    while read -r module number; do cp "$module" "modules/$number-${module##*/}"; done
  mv kernel/boot/vmlinuz-* vmlinuz
  rm -rf kernel apt ./*.deb
fi

rm -rf root && mkdir -p root/etc
cp -r modules root
cp -RP /etc/libibverbs.d /etc/alternatives /etc/ld.so.cache root/etc
cp "$(command -v busybox)" root/busybox
install "$init" root/init
(cd root && find . | ./busybox cpio -o -H newc 2>/dev/null) >initramfs
