//! What `SignIn` promises.

use chrono::{TimeDelta, Utc};
use sluice_forge::{Error, Grant, OauthApp, SignIn};
use sluice_model::forge::Role;
use sluice_test_forges::*;
use url::Url;

use crate::fixture::settings;

on!([Gitea, Gitlab, Github, GithubApp]: [
    each_person_has_the_role_that_the_bot_sees,
    a_code_needs_its_verifier_and_works_once,
    a_grant_is_renewed_until_it_is_revoked,
    a_blocked_person_is_refused,
    only_members_who_may_read_the_code_have_a_role,
    roles_are_read_to_the_end,
]);

mod on_fakes {
    use super::*;

    on!([Gitlab, Github, GithubApp]: [an_outage_is_no_refusal]);

    async fn an_outage_is_no_refusal(flavor: Flavor) {
        let fixture = SignInFixture::on(TestForge::start_tls(flavor).await).await;
        let (grant, code) = (fixture.grant(WRITER).await, fixture.code(WRITER).await);
        fixture.host.fake().set_down(true);
        assert!(matches!(fixture.exchange(&code, VERIFIER).await, Err(Error::Unavailable(_))));
        assert!(matches!(fixture.sign_in.user(&grant).await, Err(Error::Unavailable(_))));
        assert!(matches!(fixture.sign_in.roles(&grant, &[]).await, Err(Error::Unavailable(_))));
        if flavor != Flavor::Github {
            assert!(matches!(fixture.refresh(&grant).await, Err(Error::Unavailable(_))));
        }
        fixture.host.fake().set_down(false);
        fixture.sign_in.user(&grant).await.unwrap();
        fixture.host.fake().expire_grants();
        assert_refused(fixture.sign_in.user(&grant).await, &tokens(&grant));
        let grant = fixture.exchange(&code, VERIFIER).await.unwrap();
        fixture.host.fake().throttle_next(600);
        assert!(matches!(fixture.sign_in.roles(&grant, &[]).await, Err(Error::RateLimited { .. })));
    }
}

const CALLBACK: &str = "http://127.0.0.1:4141/sign-in/forge/callback";
const STATE: &str = "a state&more";
const VERIFIER: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

struct SignInFixture {
    host: TestForge,
    app: OauthApp,
    sign_in: SignIn,
}

impl SignInFixture {
    async fn start(flavor: Flavor) -> Self {
        Self::on(TestForge::start(flavor).await).await
    }

    async fn on(host: TestForge) -> Self {
        let env = host.oauth_env(CALLBACK).await;
        let get = |end: &str| {
            let name = format!("SLUICE_{}_OAUTH_CLIENT_{end}", host.route().to_uppercase());
            env.iter().find(|(key, _)| *key == name).unwrap().1.clone()
        };
        let app = OauthApp { client_id: get("ID"), client_secret: (get("SECRET") + "\n").into() };
        Self { sign_in: SignIn::new(&settings(&host), app.clone()).unwrap(), host, app }
    }

    async fn code(&self, user: &str) -> String {
        let url = self.sign_in.authorize_url(CALLBACK, STATE, VERIFIER);
        assert!(!url.as_str().contains(VERIFIER));
        let back = self.host.authorize(user, url.as_str()).await;
        assert!(back.starts_with(&format!("{CALLBACK}?")), "{back}");
        let back = Url::parse(&back).unwrap();
        let param = |name| back.query_pairs().find(|(key, _)| key == name).unwrap().1.into_owned();
        assert_eq!(param("state"), STATE);
        param("code")
    }

    async fn exchange(&self, code: &str, verifier: &str) -> Result<Grant, Error> {
        self.sign_in.exchange(CALLBACK, code, verifier, Utc::now()).await
    }

    async fn refresh(&self, grant: &Grant) -> Result<Grant, Error> {
        self.sign_in.refresh(CALLBACK, grant, Utc::now()).await
    }

    /// Signs `user` in, and returns the grant as it comes back from storage.
    async fn grant(&self, user: &str) -> Grant {
        let grant = self.exchange(&self.code(user).await, VERIFIER).await.unwrap();
        serde_json::from_str(&serde_json::to_string(&grant).unwrap()).unwrap()
    }

    async fn repo(&self, name: &str) -> (TestRepo, sluice_model::forge::Repo) {
        let remote = self.host.create_repo(name, &[("main.tf", "")]).await;
        let all = sluice_forge::connect(settings(&self.host)).unwrap().repositories().await;
        let repo =
            all.unwrap().into_iter().find(|repo| repo.repo.path == remote.path()).unwrap().repo;
        (remote, repo)
    }
}

fn tokens(grant: &Grant) -> Vec<String> {
    let stored = serde_json::to_value(grant).unwrap();
    let token = |name: &str| stored[name].as_str().map(str::to_owned);
    [token("access_token").unwrap()].into_iter().chain(token("refresh_token")).collect()
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, Error>, secrets: &[String]) {
    match outcome.err() {
        Some(Error::Refused(why)) => {
            assert!(!secrets.iter().any(|secret| why.contains(secret)), "{why}")
        }
        other => panic!("not refused: {other:?}"),
    }
}

async fn each_person_has_the_role_that_the_bot_sees(flavor: Flavor) {
    let fixture = SignInFixture::start(flavor).await;
    let (_, repo) = fixture.repo("infra").await;
    let bot = sluice_forge::connect(settings(&fixture.host)).unwrap();
    for (login, role) in [
        (ADMIN, Some(Role::Admin)),
        (WRITER, Some(Role::Writer)),
        (REVIEWER, Some(Role::Writer)),
        (READER, Some(Role::Reader)),
        (OUTSIDER, None),
    ] {
        let grant = fixture.grant(login).await;
        let user = fixture.sign_in.user(&grant).await.unwrap();
        assert_eq!(user.login, login);
        let roles = fixture.sign_in.roles(&grant, &[]).await.unwrap();
        assert_eq!(roles.get(&repo.id).copied(), role, "{login}");
        assert_eq!(roles.is_empty(), login == OUTSIDER);
        assert_eq!(bot.role(&repo, &user).await.unwrap(), role.unwrap_or(Role::Reader));
    }
}

async fn a_code_needs_its_verifier_and_works_once(flavor: Flavor) {
    let fixture = SignInFixture::start(flavor).await;
    assert_refused(fixture.exchange("made-up", VERIFIER).await, &[]);
    assert_refused(fixture.exchange("", VERIFIER).await, &[]);
    let code = fixture.code(WRITER).await;
    assert_refused(fixture.exchange(&code, &VERIFIER.replace('0', "1")).await, &[code]);

    let code = fixture.code(WRITER).await;
    let app = OauthApp { client_secret: "not-the-secret".into(), ..fixture.app.clone() };
    let misconfigured = SignIn::new(&settings(&fixture.host), app).unwrap();
    let outcome = misconfigured.exchange(CALLBACK, &code, VERIFIER, Utc::now()).await;
    assert_refused(outcome, &["not-the-secret".into()]);
    fixture.exchange(&code, VERIFIER).await.unwrap();
    assert_refused(fixture.exchange(&code, VERIFIER).await, &[code]);

    let blank = OauthApp { client_secret: " \n".into(), ..fixture.app.clone() };
    assert!(matches!(SignIn::new(&settings(&fixture.host), blank), Err(Error::Settings(_))));
}

async fn a_grant_is_renewed_until_it_is_revoked(flavor: Flavor) {
    let fixture = SignInFixture::start(flavor).await;
    let (mut grant, elsewhere) = (fixture.grant(WRITER).await, fixture.grant(WRITER).await);
    let expires = flavor != Flavor::Github;
    assert!(!grant.is_due_for_refresh(Utc::now()));
    assert_eq!(grant.is_due_for_refresh(Utc::now() + TimeDelta::hours(8)), expires);
    if expires {
        let renewed = fixture.refresh(&grant).await.unwrap();
        if flavor != Flavor::Gitea {
            assert_refused(fixture.refresh(&grant).await, &tokens(&grant));
            assert_refused(fixture.sign_in.user(&grant).await, &tokens(&grant));
        }
        grant = fixture.refresh(&renewed).await.unwrap();
        // The same person's session in another browser goes on.
        fixture.refresh(&elsewhere).await.unwrap();
    }
    assert_eq!(fixture.sign_in.user(&grant).await.unwrap().login, WRITER);

    fixture.host.revoke_grants(WRITER).await;
    assert_refused(fixture.sign_in.user(&grant).await, &tokens(&grant));
    assert_refused(fixture.sign_in.roles(&grant, &[]).await, &tokens(&grant));
    assert_refused(fixture.refresh(&grant).await, &tokens(&grant));
}

async fn a_blocked_person_is_refused(flavor: Flavor) {
    let fixture = SignInFixture::start(flavor).await;
    let login = fixture.host.spare_user().await;
    let grant = fixture.grant(&login).await;
    fixture.sign_in.roles(&grant, &[]).await.unwrap();
    fixture.host.block(&login).await;
    assert_refused(fixture.sign_in.user(&grant).await, &tokens(&grant));
    assert_refused(fixture.sign_in.roles(&grant, &[]).await, &tokens(&grant));
}

async fn only_members_who_may_read_the_code_have_a_role(flavor: Flavor) {
    let fixture = SignInFixture::start(flavor).await;
    let ((remote, left), (other, kept)) = (fixture.repo("left").await, fixture.repo("kept").await);
    remote.make_public().await;
    let known = [left.id.clone(), kept.id.clone()];
    for (login, role) in [(WRITER, Role::Writer), (REVIEWER, Role::Writer), (READER, Role::Reader)]
    {
        let grant = fixture.grant(login).await;
        assert_eq!(fixture.sign_in.roles(&grant, &known).await.unwrap().get(&left.id), Some(&role));
        remote.remove_member(login).await;
        let roles = fixture.sign_in.roles(&grant, &known).await.unwrap();
        assert_eq!((roles.get(&left.id), roles.get(&kept.id)), (None, Some(&role)), "{login}");
    }
    if matches!(flavor, Flavor::Gitea | Flavor::Gitlab) {
        let guest = fixture.host.spare_user().await;
        other.add_guest(&guest).await;
        assert_eq!(
            fixture.sign_in.roles(&fixture.grant(&guest).await, &known).await.unwrap(),
            [].into()
        );
    }
}

async fn roles_are_read_to_the_end(flavor: Flavor) {
    let fixture = SignInFixture::start(flavor).await;
    let (login, count) = (fixture.host.spare_user().await, 103);
    fixture.host.create_own_repos(&login, count).await;
    let roles = fixture.sign_in.roles(&fixture.grant(&login).await, &[]).await.unwrap();
    assert_eq!(roles.into_values().collect::<Vec<_>>(), vec![Role::Admin; count]);
}

#[test]
fn its_calls_can_run_on_any_thread() {
    fn sendable(_: impl Send) {}
    let _ = |sign_in: &'static SignIn, grant: &'static Grant| {
        sendable(sign_in.exchange("", "", "", Utc::now()));
        sendable(sign_in.refresh("", grant, Utc::now()));
        sendable(sign_in.roles(grant, &[]));
    };
}
