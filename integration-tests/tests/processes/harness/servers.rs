//! The servers that `scripts/install-servers.sh` installs, each on loopback behind a [`Proxy`].

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use super::{Process, Proxy, Sandbox, eventually, fixture};

/// The bucket that [`Server::s3`] starts with.
pub const S3_BUCKET: &str = "bucket";
/// Of PostgreSQL's user `millrace`, and the secret key for S3.
pub const PASSWORD: &str = "dummy-password";
const ACCESS_KEY: &str = "dummy";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Server {
    process: Process,
    proxy: Proxy,
    /// Ends the server together with the processes that it has started.
    stop: Signal,
    data: TempDir,
}

/// A port on loopback that no other test gets, and that lies below those which Linux hands out.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let first = 10_000 + std::process::id() % 20 * 1000;
    std::iter::repeat_with(|| (first + TAKEN.fetch_add(1, Relaxed)) as u16)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

impl Server {
    /// With the superuser `millrace` and the database `postgres`.
    pub fn postgresql(sandbox: &Sandbox) -> Self {
        let (data, port) = (TempDir::new().unwrap(), free_port());
        let user = geteuid().is_root().then_some(NOBODY);
        std::os::unix::fs::chown(&data, user, user).unwrap();
        let command = |program| {
            let mut command = installed(sandbox, "postgresql", program);
            user.map(|user| command.uid(user).gid(user));
            command.current_dir(&data).args(["-D", "data"]);
            command
        };
        fs::write(data.path().join("password"), PASSWORD).unwrap();
        let flags = "-U millrace --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync";
        sandbox.spawn(command("initdb").args(flags.split(' '))).wait().succeeded();
        let flags = format!("-h 127.0.0.1 -p {port} -F -c unix_socket_directories=");
        let process = sandbox.spawn(command("postgres").args(flags.split(' ')));
        let mut server = Self::new(process, port, data);
        server.stop = Signal::QUIT;
        server.when(|server| server.process.stderr().contains("ready to accept connections"))
    }

    /// MinIO, with an empty bucket.
    pub fn s3(sandbox: &Sandbox) -> Self {
        let (data, port) = (TempDir::new().unwrap(), free_port());
        fs::create_dir(data.path().join(S3_BUCKET)).unwrap();
        let mut minio = installed(sandbox, "minio", "minio");
        minio.args(["server", "--address", &format!("127.0.0.1:{port}")]).arg(data.path());
        minio.envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", PASSWORD)]);
        minio
            .envs(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"].map(|it| (it, "off")));
        Self::new(sandbox.spawn(&mut minio), port, data)
            .when(|server| server.answers("/minio/health/cluster"))
    }

    /// An imitation of AWS's services, Kinesis among them.
    pub fn moto(sandbox: &Sandbox) -> Self {
        let port = free_port();
        let mut moto = installed(sandbox, "moto", "python");
        moto.arg(super::fixture("../scripts/moto_in_turn.py"));
        moto.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
        moto.env("AWS_EC2_METADATA_DISABLED", "true");
        Self::new(sandbox.spawn(&mut moto), port, TempDir::new().unwrap())
            .when(|server| server.answers("/moto-api/"))
    }

    /// One node without plugins, and so without authentication.
    pub fn opensearch(sandbox: &Sandbox) -> Self {
        let (data, port) = (TempDir::new().unwrap(), free_port());
        let mut opensearch =
            sandbox.command(fixture("../scripts/run-opensearch.sh").to_str().unwrap());
        opensearch.arg(folder("opensearch")).arg(data.path()).arg(port.to_string());
        opensearch.env("OPENSEARCH_JAVA_OPTS", "-XX:TieredStopAtLevel=1 -XX:-AlwaysPreTouch");
        Self::new(sandbox.spawn(&mut opensearch), port, data)
            .when(|server| server.answers("/_cluster/health?wait_for_status=green"))
    }

    /// A broker with Kafka's protocol, which keeps its topics in memory.
    pub fn tansu(sandbox: &Sandbox) -> Self {
        let listener = format!("127.0.0.1:{}", free_port());
        let proxy = Proxy::to(&listener);
        let mut tansu = installed(sandbox, "tansu", "tansu");
        tansu.args(["broker", "--listener-url", &format!("tcp://{listener}")]);
        tansu.args(["--advertised-listener-url", &format!("tcp://{}", proxy.address())]);
        let (process, data) = (sandbox.spawn(&mut tansu), TempDir::new().unwrap());
        Self { process, proxy, stop: Signal::KILL, data }
            .when(|_| std::net::TcpStream::connect(&listener).is_ok())
    }

    fn new(process: Process, port: u16, data: TempDir) -> Self {
        Self { process, proxy: Proxy::to(format!("127.0.0.1:{port}")), stop: Signal::KILL, data }
    }

    fn when(mut self, is_ready: impl Fn(&Self) -> bool) -> Self {
        eventually("a server to start", || {
            let process = &mut self.process;
            assert!(!process.has_ended(), "{}{}", process.stdout(), process.stderr());
            std::thread::sleep(std::time::Duration::from_millis(100));
            is_ready(&self).then_some(())
        });
        self
    }

    fn answers(&self, path: &str) -> bool {
        let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build();
        let answer = client.unwrap().get(self.url() + path).send();
        answer.is_ok_and(|answer| answer.status().is_success())
    }

    /// `HOST:PORT`.
    pub fn address(&self) -> String {
        self.proxy.address()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// What points AWS's clients at this server and nowhere else.
    pub fn aws_environment(&self) -> Vec<(&'static str, String)> {
        let fixed = [
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
            ("AWS_SECRET_ACCESS_KEY", PASSWORD),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        let fixed = fixed.into_iter().map(|(name, value)| (name, value.to_owned()));
        fixed.chain([("AWS_ENDPOINT_URL", self.url())]).collect()
    }

    /// Where the server keeps its files.
    pub fn folder(&self) -> PathBuf {
        self.data.path().to_owned()
    }

    /// Has a folder `KEY`, with a file `xl.meta`, for each object in [`S3_BUCKET`].
    pub fn objects(&self) -> PathBuf {
        self.folder().join(S3_BUCKET)
    }

    pub fn cut_off(&self) {
        self.proxy.cut_off();
    }

    pub fn reconnect(&self) {
        self.proxy.reconnect();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.signal(self.stop);
        eventually("a server to stop", || self.process.has_ended().then_some(()));
    }
}

fn folder(server: &str) -> PathBuf {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache"));
    cache.join("millrace-build/servers").join(server)
}

/// One of a server's programs.
pub fn installed(sandbox: &Sandbox, server: &str, program: &str) -> Command {
    let programs = folder(server).join("bin").canonicalize();
    let programs = programs.unwrap_or_else(|_| panic!("{server} is missing; run `make servers`"));
    sandbox.command(programs.join(program).to_str().unwrap())
}
