#include "profiler/prompts.h"

#include "engine/base/size.h"

/* Model-written. Each invites an answer of a hundred tokens or more. */
static const char *const builtin_prompts[] = {
    ("I am moving to a new city where I know nobody. What are some practical ways to make friends in the "
     "first few months?"),
    ("Write a Python function that merges overlapping intervals in a list. Include a docstring and two "
     "examples."),
    "A train covers 180 km at 60 km/h and then 120 km at 80 km/h. Find its average speed, step by step.",
    ("Summarise this report, then list who gains and who loses.\n\nThe town council voted on Tuesday to "
     "close Market Street to cars for a six-month trial. Cafe owners welcomed the extra room for tables, "
     "but a hardware shop fears losing customers who collect heavy goods. Buses will be diverted along the"
     " river, adding four minutes to most journeys. Officials will count visitors and measure air quality "
     "before deciding whether the change should stay."),

    "Plan a relaxed three-day trip to Lisbon for two people who like food, walking and old buildings.",
    ("Implement binary search over a sorted array of integers in C, and explain how it handles the edge "
     "cases."),
    "Solve 2x^2 - 7x + 3 = 0 by factoring and by the quadratic formula, then check both roots.",
    ("Summarise these meeting notes and list the action items with their owners.\n\nThe mobile release "
     "slips a week because payments still fail on older phones. Priya will pair with the vendor on a fix "
     "by Thursday. Tom reported that support tickets doubled after the login redesign, and he will draft a"
     " help page. Marketing wants new screenshots, which Elena can supply once the build is stable. The "
     "budget review moves to Monday."),

    "Explain to a curious twelve-year-old why the sky is blue during the day and red at sunset.",
    ("Given tables of customers and orders, write a SQL query for the five biggest spenders last year and "
     "explain it."),
    "Prove by induction that the sum of the first n odd numbers is n squared. Explain each step.",
    ("Summarise this passage for a school newsletter and explain why it matters.\n\nHoneybees tell their "
     "nestmates where to find flowers by dancing on the comb. The angle of the dance shows the direction "
     "relative to the sun, and its length signals the distance. Richer patches inspire more repetitions, "
     "so more workers fly to them. In this way a colony with no leader shifts its effort within hours as "
     "different plants come into bloom."),

    "Write a polite but firm email to my landlord about a heater that has been broken for two weeks.",
    "Write a debounce function in JavaScript and show how to use it with a search box on a web page.",
    "A bag holds 5 red and 7 blue marbles. Three are drawn. Work out the chance that exactly two are red.",
    ("Summarise this review as detailed pros and cons, with a verdict.\n\nAfter three months with this "
     "vacuum cleaner I have mixed feelings. It is light, quiet and excellent on wooden floors, and the bin"
     " empties without a cloud of dust. However, the battery lasts barely fifteen minutes on full power, "
     "and long hair tangles around the brush. Customer service replaced a cracked nozzle quickly, though "
     "spare filters cost far more than I expected."),

    ("What are the main advantages and drawbacks of renting a home compared with buying one? Give a "
     "balanced answer."),
    ("Implement a least-recently-used cache as a Python class with get and put methods that take constant "
     "time."),
    ("I invest $2,000 at 5% interest, compounded yearly. Show the balance after each of the first six "
     "years."),
    ("Summarise this incident for a manager and propose steps to prevent another.\n\nAt nine on Friday "
     "morning the checkout service began rejecting orders. A routine update had lowered the number of "
     "database connections, and requests queued until they timed out. No alert fired, because the health "
     "check does not touch the database. An engineer noticed complaints forty minutes later and rolled "
     "back the update. About two thousand orders failed, and some customers were charged twice."),

    "Write a short story about a lighthouse keeper who finds a message in a bottle addressed to her.",
    ("Write a Bash script that backs up a folder to a dated archive and keeps only the seven newest "
     "archives."),
    "Find and classify the turning points of f(x) = x^3 - 6x^2 + 9x + 1, showing your work.",
    ("Summarise this study in plain language and discuss its limitations.\n\nResearchers followed four "
     "hundred office workers for a year to see whether a lunchtime walk improves sleep. Those who walked "
     "at least three days a week reported falling asleep twelve minutes sooner than those who did not. The"
     " effect was strongest in winter. Participants chose their own group and kept their own sleep "
     "diaries, and nearly a quarter left the study before it ended."),

    "I have rice, eggs, spinach and half an onion. Suggest a dinner and tell me how to cook it.",
    ("Write a Rust program that reads a text file and prints its ten most frequent words with their "
     "counts."),
    ("One pipe fills a tank in 6 hours and another in 4. A drain empties it in 12. How long with all open?"
     " Explain."),
    ("Retell the main events of this story and describe its themes.\n\nMara had not opened the workshop "
     "since her father died. When a neighbour brought round a stopped clock, she meant to refuse, but the "
     "boy at his side looked so hopeful that she fetched the key. The tools lay where they had always "
     "been. By evening the clock was ticking, the boy had learned the name of every wheel, and Mara had "
     "agreed to open again on Saturday."),

    "How did the printing press change religion, science and politics in Europe? Give an example of each.",
    "Create a React component for a to-do list in which items can be added, ticked off and deleted.",
    ("Use the Euclidean algorithm to find the greatest common divisor of 1071 and 462, explaining every "
     "step."),
    ("Summarise these results for investors, covering strengths, risks and outlook.\n\nThe bicycle maker's"
     " revenue rose nine percent this quarter, driven by strong demand for electric cargo models. Profit "
     "nevertheless fell, as battery prices climbed and unsold racing bikes were heavily discounted. The "
     "company opened a second factory and took on new debt to pay for it. Management expects margins to "
     "recover next spring, provided that shipping delays ease and city subsidies continue."),

    "I have my first job interview in ten years next week. How should I prepare, and what should I avoid?",
    "Write a small HTTP server in Go with one endpoint that returns the current time as JSON.",
    ("Adult tickets cost $12 and child tickets $7. Sales of 90 tickets made $880. Work out how many of "
     "each were sold."),
    ("Summarise this complaint and draft a helpful reply to it.\n\nI ordered a dining table on the third "
     "of May and was promised delivery within two weeks. It arrived a month late, with one leg scratched "
     "and no screws in the box. I have phoned three times and was twice cut off while on hold. My family "
     "is visiting next weekend, so I need either the missing parts by Friday or a full refund."),

    "Describe how vaccines train the immune system, and why some of them need a booster dose later.",
    "Write a Python script that reads a CSV file of sales and prints the total revenue for each month.",
    ("Prove that the square root of two is irrational, and explain the idea behind a proof by "
     "contradiction."),
    ("Summarise this history and explain each cause and its effect.\n\nThe village grew rich in the "
     "eighteenth century, when a canal linked its quarries to the coast. Warehouses, inns and a boatyard "
     "soon lined the water. The railway later took the trade to a neighbouring valley, and within a "
     "generation half the houses stood empty. Volunteers cleared the silted locks a century afterwards, "
     "and holiday boats now support more jobs than the quarries ever did."),

    "Design a four-week running plan for a beginner who can spare half an hour three times a week.",
    ("Implement a singly linked list in Java with methods to append an item, remove one and reverse the "
     "list."),
    "Calculate the mean, median and standard deviation of 4, 8, 6, 5, 3 and 10, showing each step.",
    ("Summarise this policy as a list of questions and answers for staff.\n\nFrom January, employees may "
     "work from home up to three days a week with their manager's agreement. Every team must choose one "
     "shared office day. The company will pay for a monitor and chair, but not for internet or heating. "
     "Working from abroad is limited to twenty days a year and needs written approval. New staff must "
     "attend in person during their first month."),

    ("Write a warm two-minute toast for my older brother's wedding. He is a teacher who loves terrible "
     "puns."),
    ("Write pytest tests for a function parse_duration that turns strings such as \"1h30m\" into a number "
     "of seconds."),
    ("A farmer has 100 metres of fence for a rectangular pen beside a river. Derive the largest possible "
     "area."),
    ("Summarise both sides of this debate and suggest a compromise.\n\nParents are divided over the "
     "school's plan to ban phones. Supporters say that pupils concentrate better and talk to each other "
     "more when screens are locked away. Opponents reply that children with long journeys need to contact "
     "home, and that schools should teach sensible use. Teachers mostly favour the ban, but they worry "
     "about the time it will take to collect and return hundreds of devices."),

    "My tomato plants have yellow leaves and very little fruit. What might be wrong, and how do I fix it?",
    "Write a Dockerfile for a small Flask application, and explain what each of its instructions does.",
    ("Evaluate the integral of x^2 e^x using integration by parts, then verify the result by "
     "differentiating."),
    ("Summarise this explanation for a homeowner and say what to check before buying.\n\nA heat pump moves"
     " warmth from the outside air into a building instead of burning fuel. It can deliver about three "
     "units of heat for each unit of electricity, although that figure drops in very cold weather. It "
     "works best with large radiators and good insulation. Installation costs more than a boiler, and the "
     "savings depend on local prices for gas and power."),

    "What causes inflation, and how does a central bank use interest rates to bring it back down?",
    "Implement breadth-first search in C++ to find the shortest path through a maze stored as a grid.",
    ("How many committees of four can be chosen from six women and five men if at least two must be women?"
     " Explain."),
    ("Summarise this match report and describe its turning points.\n\nThe visitors scored twice in the "
     "first twenty minutes and looked certain to win. Just before the break, however, their captain was "
     "sent off for a late tackle. The home coach brought on a teenage winger, who set up one goal and "
     "scored the equaliser herself. In stoppage time the home goalkeeper saved a penalty, and the draw "
     "kept her side in the league for another season."),

    "Pretend you are a museum guide and introduce a group of visitors to daily life in ancient Egypt.",
    ("Write a TypeScript function that retries a failed network request with exponential backoff, up to "
     "five times."),
    ("A disease affects 1% of people, and a test is right 95% of the time. Work out how likely a positive "
     "result is true."),
    ("Summarise this notice and turn it into a checklist for residents.\n\nA storm is expected to reach "
     "the coast late on Wednesday, bringing heavy rain and very strong winds. Low roads near the harbour "
     "may flood at high tide, and power cuts are likely. Residents should secure garden furniture, charge "
     "their phones and keep drinking water at hand. Schools will close on Thursday. The sports hall will "
     "open as a shelter, and pets are welcome there."),

    ("Our team meetings always run long and decide nothing. Suggest five changes and explain why each "
     "would help."),
    "Write the HTML and CSS for a sign-up form with name, email and password fields that works on phones.",
    "Find the eigenvalues and eigenvectors of the matrix [[4, 1], [2, 3]], showing all of your working.",
    ("Summarise this proposal and assess its benefits, costs and risks.\n\nThe library proposes lending "
     "tools as well as books. Members could borrow drills, ladders and sewing machines for a week, saving "
     "money on things that they rarely use. A local charity has offered the first hundred items, and "
     "retired tradespeople would run monthly safety classes. The scheme needs a storeroom, extra insurance"
     " and a part-time assistant, funded for two years by a regional grant."),
};

dt_status dt_prompts_builtin(json_t **conversations, dt_error *error)
{
    return dt_prompts_from_texts(builtin_prompts, DT_COUNT(builtin_prompts), conversations, error);
}
