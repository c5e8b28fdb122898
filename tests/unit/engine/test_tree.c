/* Tree growth against EAGLE-2 done by brute force: keep every node, and sort. A node is known by a hash of
 * its path, which also seeds its children. */
#include "engine/base/size.h"
#include "engine/decode/tree.h"
#include "tests/unit/base/unit.h"
#include "tests/unit/engine/draw.h"

#include <stdlib.h>

enum { MAX_DEPTH = 7, MAX_K = 6, MAX_POOL = 1 + MAX_DEPTH * MAX_K * MAX_K, N_TRIALS = 2000 };

typedef struct {
    uint64_t path;
    int32_t order;
    float score, merit;
} plain_node;

/* Log-probabilities are multiples of a quarter, zero included, so that ties are everywhere. */
static void propose(uint64_t path, dt_candidate children[MAX_K])
{
    const int32_t first_token = dt_draw(&path, MAX_K);
    float log_probability = 0;
    for (int32_t at = 0; at < MAX_K; at++) {
        log_probability -= 0.25F * (float)dt_draw(&path, 4);
        children[at] = (dt_candidate){(first_token + at) % MAX_K, log_probability};
    }
}

static uint64_t path_of(const dt_tree *tree, int32_t node)
{
    const dt_node *own = &tree->nodes[node];
    return dt_hash_mix(node == 0 ? 0 : path_of(tree, own->parent), (uint64_t)own->token);
}

static int compare_nodes(const void *left, const void *right, void *by_merit)
{
    const plain_node *a = left;
    const plain_node *b = right;
    const float gap = *(bool *)by_merit ? b->merit - a->merit : b->score - a->score;
    return gap == 0 ? a->order - b->order : gap > 0 ? 1 : -1;
}

/* Fills pool[] with every proposed node, best first. */
static void grow_by_brute_force(dt_shape shape, const dt_tree *like, plain_node *pool)
{
    int32_t n_pool = 1;
    int32_t first = 0;
    pool[0] = (plain_node){.path = path_of(like, 0), .merit = like->confidence ? 1 : 0};
    for (int32_t depth = 1; depth <= shape.depth; depth++) {
        const int32_t end = n_pool;
        qsort_r(pool + first, (size_t)(end - first), sizeof *pool, compare_nodes, &(bool){false});
        for (const plain_node *parent = pool + first; parent < pool + DT_MIN(end, first + shape.top_k);
             parent++) {
            dt_candidate children[MAX_K];
            propose(parent->path, children);
            for (const dt_candidate *child = children; child < children + shape.top_k; child++, n_pool++) {
                float score = parent->score + child->log_probability;
                pool[n_pool] =
                    (plain_node){dt_hash_mix(parent->path, (uint64_t)child->token), n_pool, score, score};
                if (like->confidence) {
                    float chance = dt_confidence_chance(like->confidence, depth, child->log_probability);
                    pool[n_pool].merit = parent->merit * fminf(chance * like->trust, 1);
                }
            }
        }
        first = end;
    }
    assert_int_equal(n_pool, dt_shape_pool(shape.depth, shape.top_k));
    qsort_r(pool, (size_t)n_pool, sizeof *pool, compare_nodes, &(bool){true});
}

static dt_shape grow_random_tree(uint64_t *counter, const dt_confidence *confidence, dt_tree *tree)
{
    dt_error error;
    dt_shape shape = {.depth = 1 + dt_draw(counter, MAX_DEPTH)};
    shape.top_k = 1 + dt_draw(counter, MAX_K);
    shape.total = 2 + dt_draw(counter, dt_shape_pool(shape.depth, shape.top_k) - 1);
    assert_int_equal(dt_tree_create(shape, tree, &error), DT_OK);
    dt_tree_reset(tree, dt_draw(counter, 100000), shape.total, confidence, 1.25F);
    for (int32_t level = 0; level < shape.depth; level++) {
        dt_candidate children[MAX_K * MAX_K];
        for (size_t at = 0; at < (size_t)tree->n_frontier; at++) {
            propose(path_of(tree, tree->frontier[at]), children + at * MAX_K);
        }
        dt_tree_extend(tree, children, MAX_K, shape.top_k);
    }
    return shape;
}

static void the_ranked_nodes_are_those_of_brute_force(void **state)
{
    (void)state;
    uint64_t counter = 0;
    dt_confidence confidence = {0};
    for (int row = 0; row < DT_CONFIDENCE_DEPTHS; row++) {
        for (int knot = 0; knot < DT_CONFIDENCE_KNOTS; knot++) {
            confidence.chance[row][knot] = (float)knot / (float)(DT_CONFIDENCE_KNOTS + row);
        }
    }
    for (int trial = 0; trial < N_TRIALS; trial++) {
        dt_tree tree;
        plain_node pool[MAX_POOL];
        const dt_shape shape = grow_random_tree(&counter, trial % 2 ? &confidence : NULL, &tree);
        grow_by_brute_force(shape, &tree, pool);
        assert_int_equal(tree.n_ranked, shape.total);

        bool seen[MAX_POOL] = {true};
        for (int32_t place = 1; place < tree.n_ranked; place++) {
            assert_int_equal(path_of(&tree, tree.ranked[place]), pool[place].path);
            assert_true(seen[tree.nodes[tree.ranked[place]].parent]);
            seen[tree.ranked[place]] = true;
        }
        dt_tree_destroy(&tree);
    }
}

static void the_accepted_path_follows_the_target_as_far_as_the_tree_goes(void **state)
{
    (void)state;
    uint64_t counter = 0;
    for (int trial = 0; trial < N_TRIALS; trial++) {
        dt_tree tree;
        int32_t choices[MAX_POOL] = {0};
        int32_t path[DT_MAX_DEPTH + 1];
        grow_random_tree(&counter, NULL, &tree);
        for (int32_t place = 0; place < tree.n_ranked; place++) {
            choices[place] = dt_draw(&counter, MAX_K);
        }
        const int32_t n_path = dt_tree_accept(&tree, choices, path);
        uint64_t wanted = path_of(&tree, 0);
        for (int32_t step = 0; step < n_path; step++) {
            assert_int_equal(path_of(&tree, tree.ranked[path[step]]), wanted);
            wanted = dt_hash_mix(wanted, (uint64_t)choices[path[step]]);
        }
        for (int32_t place = 0; place < tree.n_ranked; place++) {
            assert_int_not_equal(path_of(&tree, tree.ranked[place]), wanted);
        }
        dt_tree_destroy(&tree);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_ranked_nodes_are_those_of_brute_force),
        cmocka_unit_test(the_accepted_path_follows_the_target_as_far_as_the_tree_goes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
