//! The `kubernetes` backend, on a real API server.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use sluice_local::{Service, free_port};

use super::{share_backend, with_backend};
use crate::workdir::Engine::{Ours, Tofu};
use crate::workdir::{Workdir, tools, write_program};

crate::trials![both_engines_share_a_namespace, each_kind_of_user_signs_in_and_a_wrong_one_does_not];

struct Cluster {
    url: String,
    /// The API server stops before etcd.
    services: Vec<Service>,
    home: Workdir,
}

/// Writes an authority, an administrator's certificate and key, and a key for service accounts.
fn write_certificates(home: &Workdir) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let (mut client, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    client.distinguished_name.push(DnType::CommonName, "certified");
    client.distinguished_name.push(DnType::OrganizationName, "system:masters");
    home.write("clients.crt", &authority.pem());
    home.write("client.crt", &client.signed_by(&key, &authority).unwrap().pem());
    home.write(
        "accounts.key",
        &KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap().serialize_pem(),
    );
    home.write("client.key", &key.serialize_pem());
}

impl Cluster {
    fn start() -> Self {
        let [port, clients, peers] = [(); 3].map(|()| free_port().unwrap());
        let [clients, peers] = [clients, peers].map(|port| format!("http://127.0.0.1:{port}"));
        let mut cluster = Self {
            url: format!("https://127.0.0.1:{port}"),
            services: Vec::new(),
            home: Workdir::new(),
        };
        cluster.write_kubeconfig();
        write_certificates(&cluster.home);
        cluster.home.write("tokens", "open,admin,admin,system:masters\nreading,reader,reader\n");
        cluster.spawn(
            "etcd",
            &format!(
                "--listen-client-urls={clients} --advertise-client-urls={clients} \
                 --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} \
                 --initial-cluster=default={peers}"
            ),
        );
        cluster.spawn(
            "kube-apiserver",
            &format!(
                "--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
                 --secure-port={port} --endpoint-reconciler-type=none --cert-dir=. \
                 --token-auth-file=tokens --client-ca-file=clients.crt --authorization-mode=RBAC \
                 --service-cluster-ip-range=10.0.0.0/24 --service-account-issuer=https://127.0.0.1 \
                 --service-account-key-file=accounts.key \
                 --service-account-signing-key-file=accounts.key"
            ),
        );
        let Self { services, home, .. } = &mut cluster;
        let is_ready =
            || home.shell(&format!("sleep 0.5; {}", kubectl("get --raw=/readyz"))).is_ok();
        services[0].wait_until("kube-apiserver", is_ready).unwrap();
        home.shell(&kubectl("create namespace infra")).ok();
        cluster
    }

    fn spawn(&mut self, program: &str, args: &str) {
        let mut command = self.home.program(tools().join("kubernetes/bin").join(program));
        command.args(args.split_whitespace());
        let service = Service::spawn(command, &self.home.path(&format!("{program}.log")));
        self.services.insert(0, service.unwrap());
    }

    /// Each user has a context of the same name. The paths are relative to the file.
    fn write_kubeconfig(&self) {
        let api_version = "client.authentication.k8s.io/v1beta1";
        let printed = json!({
            "apiVersion": api_version,
            "kind": "ExecCredential",
            "status": {"token": "TOKEN"},
        });
        write_program(
            &self.home.path("sign-in"),
            &format!("#!/bin/sh\necho '{printed}' | sed s/TOKEN/$1/\n"),
        );
        self.home.write("token", "open\n");
        let users = [
            ("token", json!({"token": "open"})),
            ("file", json!({"tokenFile": "token"})),
            (
                "certificate",
                json!({"client-certificate": "client.crt", "client-key": "client.key"}),
            ),
            (
                "program",
                json!({
                    "exec": {"apiVersion": api_version, "command": "./sign-in", "args": ["open"]},
                }),
            ),
            ("reader", json!({"token": "reading"})),
        ];
        let contexts = users
            .iter()
            .map(|(name, _)| json!({"name": name, "context": {"cluster": "it", "user": name}}));
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "token",
            "clusters": [{"name": "it", "cluster": {"server": self.url, "certificate-authority": "apiserver.crt"}}],
            "contexts": Vec::from_iter(contexts),
            "users": Vec::from_iter(users.iter().map(|(name, user)| json!({"name": name, "user": user}))),
        });
        self.home.write("kubeconfig", &config.to_string());
        // kubectl writes the file again in YAML, as people have it.
        self.home.shell(&kubectl("config set preferences.colors true")).ok();
    }

    fn settings(&self, more: &str) -> String {
        format!(
            "secret_suffix = \"app\"\nnamespace = \"infra\"\nconfig_path = {:?}\n{more}",
            self.home.path("kubeconfig")
        )
    }
}

fn kubectl(args: &str) -> String {
    format!(
        "{:?} --kubeconfig=kubeconfig --namespace=infra {args}",
        tools().join("kubernetes/bin/kubectl")
    )
}

fn both_engines_share_a_namespace() {
    let cluster = Cluster::start();
    let get = |args: &str| cluster.home.shell(&kubectl(&format!("get {args}"))).ok();
    let stored =
        || get("secret tfstate-default-app -o jsonpath={.data.tfstate} | base64 -d | gunzip");
    share_backend(
        &Workdir::new(),
        "kubernetes",
        &cluster.settings("labels = { team = \"a\" }"),
        stored,
    );
    let left = get("secrets,leases -l team=a,tfstate=true -o name");
    assert_eq!((left.lines().count(), left.contains("blue")), (4, false), "{left}");

    // Terraform cuts a large state's compressed bytes into several Secrets.
    let split = with_backend("kubernetes", &cluster.settings("").replace("\"app\"", "\"split\""));
    split.ours("init").ok();
    for name in ["tfstate-default-split", "tfstate-default-split-part-1"] {
        let create = format!("create secret generic {name} --from-literal=tfstate=half");
        cluster.home.shell(&kubectl(&create)).ok();
    }
    split.write("new.tfstate", r#"{"version": 4, "serial": 1, "lineage": "new", "resources": []}"#);
    split.ours("state push -force new.tfstate").fails(&["only Terraform"]);
}

fn each_kind_of_user_signs_in_and_a_wrong_one_does_not() {
    let cluster = Cluster::start();
    let in_context = |name: &str| cluster.settings(&format!("config_context = \"{name}\""));
    let reader = with_backend("kubernetes", &in_context("reader"));
    for args in [
        "role reader --verb=get,list --resource=secrets",
        "rolebinding reader --role=reader --user=reader",
    ] {
        cluster.home.shell(&kubectl(&format!("create {args}"))).ok();
    }
    // Where there is no state yet, OpenTofu has to write one. The worker knows that by these words.
    reader.run(Tofu, "init").fails(&["resource \"leases\" in API group"]);
    reader.ours("init -reconfigure -then plan -lock=false").ok();
    reader.ours("plan").fails(&["403", "cannot get resource"]);

    let with_host = |more: &str| {
        let authority = cluster.home.read("apiserver.crt");
        format!(
            "secret_suffix = \"app\"\nhost = {:?}\ncluster_ca_certificate = {authority:?}\n{more}",
            cluster.url
        )
    };
    let own_program = |command: &std::path::Path| {
        let version = "api_version = \"client.authentication.k8s.io/v1beta1\"";
        format!("exec {{\n{version}\ncommand = {command:?}\nargs = [\"open\"]\n}}")
    };
    let of_files = ["file", "certificate", "program"].map(in_context);
    let of_settings = with_host("token = \"open\"\nconfig_path = \"missing\"");
    for (number, settings) in of_files.iter().chain([&of_settings]).enumerate() {
        let workdir = with_backend("kubernetes", settings);
        workdir.write("output.tf", &format!("output \"case\" {{ value = {number} }}"));
        workdir.run(Tofu, "init").ok();
        workdir.run(Ours, "apply -auto-approve").ok();
        assert_eq!(workdir.run(Tofu, "output -raw case").ok(), number.to_string());
    }
    // OpenTofu's own client rejects every `exec` block.
    let by_program =
        with_backend("kubernetes", &with_host(&own_program(&cluster.home.path("sign-in"))));
    by_program.ours("init").ok();
    assert_eq!(by_program.ours("output -raw case").ok(), "3");

    for (settings, reason) in [
        (cluster.settings("token = \"wrong\""), "401 Unauthorized"),
        (in_context("missing"), "no context \"missing\""),
        (with_host(&own_program("false".as_ref())), "false has failed"),
        (format!("secret_suffix = \"app\"\nhost = {:?}", cluster.url), "certificate"),
    ] {
        with_backend("kubernetes", &settings).ours("init").fails(&[reason]);
    }
}
