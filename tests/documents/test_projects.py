from tests.support.documents import handbook
from tests.support.projects import Project


def test_a_projects_documents_that_do_not_fit_are_searched_and_cited(house):
    project = Project(house.ann)
    document = project.add("handbook.pdf", handbook({3: "The spare key is under the stairs."}, pages=12))
    chat = project.chat(sampling={"max_tokens": 2})
    assert "spare" not in chat.prompt()
    (source, *_) = chat.ask("Spare key stairs?")["sources"]
    assert (source["name"], source["place"]) == ("handbook.pdf", "Page 3")

    def reads(person):
        return person.api.call("GET", f"/documents/{document}/passages").ok

    assert (reads(house.ann), reads(house.ben)) == (True, False)
    chat.share(house.ben, "read")
    assert reads(house.ben)
    chat.change(project=None)
    assert not reads(house.ben)
