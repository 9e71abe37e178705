// Consumer groups.
import {
  button,
  card,
  create,
  enter,
  group,
  link,
  numbered,
  range,
  run,
  says,
  shows,
  walk,
} from "./walk.js";

walk("a long folder is paged, and a group's lag leads to its next record", async (page, open) => {
  await Promise.all(range(100, 152).map((n) => create(`many/${n}`)));
  await open("#/streams");
  await enter(page.getByLabel("Path or prefix"), `/dash-${run}/many/`);
  await link(page, "149").waitFor();
  await button(page, "Next").click();
  await link(page, "151").waitFor();
  await button(page, "Previous").click();
  await link(page, "100").waitFor();

  const [name, id] = [await numbered("lagged", 50), `billing-${run}`];
  await group("PUT", id, "offsets", { offsets: { [name]: { position: 13 } } });
  await link(page, "Groups").click();
  await enter(page.getByLabel("Prefix", { exact: true }), id);
  await says(page.getByRole("row", { name: id }), /^37$/);
  await link(page, id).click();
  await says(card(page, "Offsets"), /^37$/);
  await link(page, name).click();
  await shows(page, range(13, 38));
});
