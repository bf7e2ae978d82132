//! Quadlet files, with Debian 13's Podman.
//!
//! A host of the lab has no cgroup controllers and may set no sysctl, so its containers have no
//! cgroup of their own, and no bridge.

mod cluster;
mod machine;

use fleet_lab::{Host, Image, Lab, Suite};

/// The first host runs the registry.
const IMAGE: &str = "10.77.0.11:5000/web";
const GENERATOR: &str = "/usr/lib/systemd/system-generators/podman-system-generator";

fn with_podman() -> Image {
    let packages = ["podman", "docker-registry", "busybox-static", "catatonit"];
    Image::debian(Suite::Trixie).with(&packages).with_fleet()
}

/// A host that is still off.
fn add_host(lab: &Lab, name: &str) -> Host {
    let host = lab.add_host(name, &with_podman());
    // The root is an overlay already.
    host.put(
        "/etc/containers/storage.conf",
        "[storage]\ndriver = \"vfs\"\nrunroot = \"/run/containers/storage\"\n\
         graphroot = \"/var/lib/containers/storage\"\n",
    );
    host.put(
        "/etc/containers/registries.conf",
        "[[registry]]\nlocation = \"10.77.0.11:5000\"\ninsecure = true\n",
    );
    host
}

/// Runs a registry with these versions of [`IMAGE`], and leaves no image on the host. Each serves
/// its version on `$PORT`.
#[track_caller]
fn publish(host: &Host, versions: &str) {
    host.put(
        "/etc/docker/registry/config.yml",
        "version: 0.1\nstorage: {filesystem: {rootdirectory: /var/lib/docker-registry}}\n\
         http: {addr: ':5000'}\n",
    );
    host.put_executable(
        "image/serve",
        "#!/bin/sh\nexec httpd -f -p \"${PORT:-81}\" -h /www\n",
    );
    host.run(
        "systemctl start docker-registry
         mkdir image/bin image/www; cp /bin/busybox image/bin
         chroot image /bin/busybox --install -s /bin",
    );
    host.wait_for("curl -sf localhost:5000/v2/");
    host.run(format!(
        "for version in {versions}; do
             echo $version >image/www/index.html
             tar -C image -c . | podman import -q --change CMD=/serve - {IMAGE}:$version
             podman push -q {IMAGE}:$version
         done
         podman rmi -a"
    ));
}

/// `more` continues its `[Container]` section.
fn container(version: &str, more: &str) -> String {
    format!(
        "[Container]\nImage={IMAGE}:{version}\nNetwork=host\nCgroupsMode=disabled\nRunInit=true\n\
         {more}\n"
    )
}

/// The machine with the embedded store.
#[track_caller]
fn machine(lab: &Lab, versions: &str) -> Host {
    let host = add_host(lab, "a");
    publish(host.boot(), versions);
    host
}

#[track_caller]
fn boot_without_agent(host: &Host) {
    (host.power_cut()).on_disk("ln -sf /dev/null /etc/systemd/system/fleet.service");
    host.boot();
    assert_eq!(host.property("fleet.service", "LoadState"), "masked");
}
