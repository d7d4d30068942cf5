#!/busybox sh
# The guest's first process. It makes two Soft-RoCE adapters that do not reach each other, and then runs the script of
# each folder under /exchange that is named on the console. The guest has no other network.
set -e
/busybox mkdir -p /proc /sys /dev /tmp /usr /build /exchange
/busybox chmod 755 /
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sysfs /sys
/busybox mount -t devtmpfs devtmpfs /dev
/busybox mount -t tmpfs tmpfs /tmp
for module in /modules/*; do /busybox insmod "$module"; done
for share in usr build; do /busybox mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 $share /$share; done
/busybox mount -t 9p -o trans=virtio exchange /exchange
for folder in bin lib lib64 sbin; do /busybox ln -s usr/$folder /$folder; done

export PATH=/build/bin:/usr/bin:/usr/sbin:/bin:/sbin
export FI_UNIVERSE_SIZE=16 # or libfabric asks for a longer completion queue than Soft-RoCE has
ulimit -l unlimited
/busybox hostname guest
echo "127.0.0.1 localhost guest" >/etc/hosts # the verbs provider looks up localhost
/busybox ip link set lo up
for rail in 0 1; do
  /busybox ip link add d$rail type dummy
  /busybox ip address add 10.78.$rail.1/24 dev d$rail
  /busybox ip link set d$rail mtu 4200 up
  rdma link add roce$rail type rxe netdev d$rail
done

echo "guest: ready"
while read -r folder; do
  (cd "/exchange/$folder" && /busybox sh script >output 2>&1 </dev/null) || true
  echo "guest: ready"
done
