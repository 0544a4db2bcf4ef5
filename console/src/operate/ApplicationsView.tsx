import { all } from "../api/client";
import { command, usePolled } from "../api/polling";
import type { Deployed, Deployment } from "../api/types";
import { go, link } from "../route";
import { FileButton } from "../ui/buttons";
import { number } from "../ui/format";
import { Await, Badge, Card, Empty, Page, Time } from "../ui/layout";
import { Table } from "../ui/Table";
import { notice } from "../ui/toasts";
import { emptyStarts } from "./emptyStarts";

async function deploy(file: File) {
  const body = new FormData();
  body.set("file", file);
  const reply = await command(`${file.name} is deployed.`, "POST", "deployments", {}, body);
  const { name, startsEmpty }: Deployed = await reply.json();
  if (startsEmpty.length) notice(`${file.name} is deployed. ${emptyStarts(startsEmpty)}`);
  go(link("applications", name));
}

export function ApplicationsView() {
  const loaded = usePolled("deployments", () => all<Deployment>("deployments"));
  const actions = (
    <FileButton needs="admin" accept=".bpmn,.xml,.zip" onFile={deploy}>
      Deploy a file…
    </FileButton>
  );
  return (
    <Page title="Applications" actions={actions}>
      <Await loaded={loaded}>{(deployments) => <Applications deployments={deployments} />}</Await>
    </Page>
  );
}

function Applications({ deployments }: { deployments: Deployment[] }) {
  const newest = [...new Map(deployments.map((each) => [each.name, each])).values()];
  const activeIn = (name: string) =>
    deployments
      .flatMap((each) => (each.name === name ? each.processes : []))
      .reduce((sum, process) => sum + process.active, 0);
  return (
    <Card>
      <Table
        rows={newest}
        id={(each) => each.name}
        numeric={["Version", "Priority", "Active instances"]}
        columns={{
          Application: ({ name, processes }) => (
            <span class="tags spaced">
              <a href={link("applications", name)}>{name}</a>
              {processes.some((each) => each.state === "closing") && (
                <Badge mood="warn">Closing</Badge>
              )}
            </span>
          ),
          Processes: ({ processes }) => processes.map((p) => p.name || p.process).join(", "),
          Deployed: ({ deployed }) => <Time at={deployed} />,
          Version: ({ version }) => version,
          Priority: ({ priority }) => priority,
          "Active instances": ({ name }) => number(activeIn(name)),
        }}
        empty={
          <Empty title="Nothing is deployed yet">
            Draw a process or open a sample in the <a href={link("modeler")}>modeler</a>, or run{" "}
            <code>bpmn-iot deploy FILE</code>.
          </Empty>
        }
      />
    </Card>
  );
}
