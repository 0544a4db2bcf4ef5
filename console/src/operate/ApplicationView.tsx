import { all, get, path, request } from "../api/client";
import { command, ONCE, usePolled } from "../api/polling";
import type { Contents, Deployment, DeploymentDetail } from "../api/types";
import { fragmentMarks, serverMarks } from "../diagram/marks";
import { Viewer } from "../diagram/Viewer";
import { go, link, type Route } from "../route";
import { Action, download } from "../ui/buttons";
import { Dialog, showDialog } from "../ui/dialogs";
import { number, size, words } from "../ui/format";
import { Await, Badge, Card, Facts, Page, Time } from "../ui/layout";
import { Select } from "../ui/Select";
import { Table } from "../ui/Table";
import { FragmentTable } from "./FragmentTable";
import { StartButton } from "./StartButton";

const MOODS = { current: "good", draining: "warn", closing: "warn", retired: "plain" } as const;

export function ApplicationView({ id, query }: Route & { id: string }) {
  const { version } = query;
  const load = () => get<DeploymentDetail>(path`deployments/${id}`, { version });
  const loaded = usePolled([id, version], load);
  const shown = loaded.data;
  const actions = shown && (
    <>
      <Action needs="admin" run={() => showDialog(<Undeploy name={shown.name} />)}>
        Undeploy…
      </Action>
      <StartButton processes={shown.processes} chosen={query.process ?? id} />
    </>
  );
  const beside = shown && <Badge>Version {shown.version}</Badge>;
  return (
    <Page title={shown?.name ?? id} within="applications" beside={beside} actions={actions}>
      <Await loaded={loaded}>
        {(found) => <Application deployment={found} wanted={query.process ?? id} />}
      </Await>
    </Page>
  );
}

function Application({ deployment, wanted }: { deployment: DeploymentDetail; wanted: string }) {
  const { name, version, processes } = deployment;
  const load = () => get<Contents>(path`deployments/${name}/contents`, { version });
  const contents = usePolled(deployment.id, load, ONCE);
  const shown = processes.find((each) => each.process === wanted) ?? processes[0];
  if (!shown) return null;
  const { process } = shown;
  const fragments = deployment.fragments.filter((each) => each.process === process);
  const plans = contents.data?.plans.filter((each) => each.process === process) ?? [];
  const save = async () => {
    const reply = await request("GET", path`deployments/${name}/package`, { version });
    download(`${name}-${version}.zip`, await reply.blob());
  };
  const links = (
    <>
      {processes.length > 1 && (
        <Select
          label="Process"
          value={process}
          options={processes.map((each) => [each.process, each.name || each.process])}
          onChange={(chosen) => go(link("applications", name, { version, process: chosen }))}
        />
      )}
      <a href={link("instances", null, { process })}>Instances</a>
      <a href={link("modeler", null, { process, version: shown.version })}>Open in the modeler</a>
    </>
  );
  return (
    <>
      <Viewer
        process={process}
        version={shown.version}
        marks={[...fragmentMarks(plans), ...serverMarks(fragments)]}
      />
      <Card title="Fragments" actions={links}>
        <FragmentTable fragments={fragments} coloured />
      </Card>
      <div class="halves">
        <Versions name={name} shown={version} />
        <Card title="Package" actions={<Action run={save}>Download</Action>}>
          <Facts
            of={{
              Packaged: <Time at={deployment.packaged} />,
              Priority: deployment.priority,
              Digest: <code title={deployment.digest}>{deployment.digest.slice(0, 16)}</code>,
            }}
          />
          <Await loaded={contents}>
            {({ files }) => (
              <Table
                rows={files}
                numeric={["Size"]}
                columns={{
                  File: (file) => <code>{decodeURIComponent(file.path)}</code>,
                  Size: (file) => size(file.size),
                }}
              />
            )}
          </Await>
        </Card>
      </div>
    </>
  );
}

function Versions({ name, shown }: { name: string; shown: number }) {
  const loaded = usePolled(
    "versions",
    () => all<Deployment>("deployments", { retired: true }),
    5000,
  );
  return (
    <Card title="Versions">
      <Await loaded={loaded}>
        {(deployments) => (
          <Table
            rows={deployments.filter((each) => each.name === name).reverse()}
            id={(each) => each.id}
            numeric={["Active instances"]}
            columns={{
              Version: ({ version }) =>
                version === shown ? (
                  <strong>Version {version}</strong>
                ) : (
                  <a href={link("applications", name, { version })}>Version {version}</a>
                ),
              State: ({ processes }) =>
                [...new Set(processes.map((each) => each.state))].map((state) => (
                  <Badge key={state} mood={MOODS[state]}>
                    {words(state)}
                  </Badge>
                )),
              Deployed: ({ deployed }) => <Time at={deployed} />,
              "Active instances": ({ processes }) =>
                number(processes.reduce((sum, each) => sum + each.active, 0)),
            }}
          />
        )}
      </Await>
    </Card>
  );
}

function Undeploy({ name }: { name: string }) {
  const undeploy = async (form: FormData) => {
    const options = { cancel: form.has("cancel") };
    await command(`${name} is undeployed.`, "DELETE", path`deployments/${name}`, options);
    go(link("applications"));
  };
  return (
    <Dialog title={`Undeploy ${name}?`} action="Undeploy" danger onSubmit={undeploy}>
      <p>Every version stops running.</p>
      <label class="check">
        <input type="checkbox" name="cancel" />
        Cancel the instances that are under way, and drop the records that wait
      </label>
    </Dialog>
  );
}
