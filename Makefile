# Each target makes .venv first if it is missing. MMCL_DATA is the data root; the default is data/.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export PHOTOS
BIN := .venv/bin
INSTALLED := .venv/installed
SHIPPED := mmcl_lib/age/models

.PHONY: quickstart test lint lab notebooks reports models

quickstart: $(INSTALLED)  # ages for the packaged portraits, or for PHOTOS=dir
	@mkdir -p runs/quickstart
	@$(BIN)/papermill notebooks/00_quickstart.ipynb runs/quickstart/quickstart.ipynb $${PHOTOS:+-r photos "$$PHOTOS"} \
		--no-progress-bar --log-level ERROR --stdout-file /dev/stdout --stderr-file /dev/stderr

test: $(INSTALLED)  # the tests, and every notebook against its stored outputs
	$(BIN)/pytest --nbval

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lab: $(INSTALLED)
	$(BIN)/jupyter lab notebooks

notebooks: $(INSTALLED)  # store new outputs for `make test`, after a change that was meant to alter them
	scratch=$$(mktemp -d -t mmcl-XXXXXX) && MMCL_PROFILE=smoke MMCL_RUNS=$$scratch/runs TQDM_DISABLE=1 \
		$(BIN)/jupyter nbconvert --execute --inplace --coalesce-streams \
		--ExecutePreprocessor.record_timing=False notebooks/*.ipynb; status=$$?; rm -r $$scratch; exit $$status

# A report on drawn stand-in faces must never replace a real one, so each of its data sets needs unpacked files.
unpacked = (cd "$${MMCL_DATA:-data}" && for set in $(1); do \
	find -L $$set -iname '*.jpg' -o -iname '*.mat' 2>/dev/null | grep -q . || exit; done)
# $(call report,notebook,report,data sets,parameters) runs a notebook into reports/, if its data sets are there.
report = if $(call unpacked,$(3)); then TQDM_DISABLE=1 $(BIN)/papermill --log-level ERROR \
	notebooks/$(1).ipynb reports/$(2).ipynb -p record true -p show_faces false $(4); else echo "No $(3): $(2) is skipped."; fi
GPU := -p profile gpu -p pass_size 256 -p workers 3
BOTH := -p datasets '["utkface","lap2016"]'
HEAD := -p widths '[600,1200,1800]'
FAST := $(BOTH) -p max_faces 30000 -p widths 600 -p group_borders '[4,12,21,30,40,52,66,76,88]'
STEADY := -p erase 0.1 -p head_target network -p draws 3
TEACHER := runs/accurate/model.safetensors
PUPIL := $(FAST) $(STEADY) -p epochs 9 -p batch_size 32 -p learning_rate 0.0008 -p steadiness 0.15 -p live_teacher false
SETTLE := $(FAST) $(STEADY) -p adapt_stem true -p fixed_norms true -p drop_path 0 -p epochs 1 -p warmup 0.05 -p batch_size 32 \
	-p learning_rate 0.0002 -p weight_decay 0.1 -p worn 0.2 -p head_views 1 -p test_crops wide

models: $(INSTALLED)  # train the shipped models again, with their reports; this wants a GPU
	@$(call unpacked,utkface lap2016) || { echo "This needs UTKFace and LAP-2016: see data/README.md."; exit 1; }
	@$(call report,03_finetune,finetune_clip,utkface lap2016,$(GPU) $(BOTH) $(HEAD) -p model mmcl_clip \
		-p epochs 10 -p learning_rate 0.001 -p weight_decay 0.1 -p output runs/clip)
	@$(call report,03_finetune,finetune_accurate,utkface lap2016,$(FAST) $(STEADY) -p model mmcl_clip_mixed -p stored_views 3 \
		-p worn 0.75 -p epochs 2 -p batch_size 128 -p learning_rate 0.001 -p weight_decay 0.1 -p drop_path 0.1 \
		-p test_crops wide -p output runs/accurate)
	@$(call report,02_pretrain,pretrain,utkface lap2016,$(GPU) $(BOTH) -p model mmcl_resnet18 -p monochrome true -p epochs 10 -p mask_ratio 0.5)
	@$(call report,03_finetune,finetune_utkface_only,utkface,$(GPU) $(HEAD) -p model runs/pretrain/encoder.safetensors \
		-p epochs 12 -p learning_rate 0.002 -p test_crops centre -p output runs/utkface_only)
	@$(call report,03_finetune,finetune_both,utkface lap2016,$(FAST) -p model runs/utkface_only/model.safetensors \
		-p epochs 13 -p learning_rate 0.001 -p output runs/both)
	@$(call report,03_finetune,finetune_taught,utkface lap2016,$(PUPIL) -p model runs/both/model.safetensors \
		-p teacher runs/clip/model.safetensors -p output runs/taught)
	@$(call report,03_finetune,finetune_imitating,utkface lap2016,$(PUPIL) -p model runs/taught/model.safetensors \
		-p teacher $(TEACHER) -p imitation 2 -p output runs/imitating)
	@$(call report,03_finetune,finetune_whole,utkface lap2016,$(PUPIL) -p model runs/imitating/model.safetensors \
		-p teacher $(TEACHER) -p imitation 2 -p crop_size 112 -p shift 0.05 -p epochs 11 -p output runs/whole)
	@$(call report,03_finetune,finetune_default,utkface lap2016,$(GPU) $(FAST) $(STEADY) -p model runs/whole/model.safetensors \
		-p teacher $(TEACHER) -p compile true -p epochs 100 -p learning_rate 0.002 -p warmup 0.05 -p crop_size 116 -p shift 0.05 \
		-p teaching 0.8 -p blend 0.75 -p imitation 2 -p steadiness 0.2 -p test_crops centre -p output runs/default)
	@$(call report,03_finetune,finetune_adapted,utkface lap2016,$(GPU) $(FAST) $(STEADY) -p model $(TEACHER) -p adapter_rank 16 \
		-p adapt_stem true -p teacher $(TEACHER) -p live_teacher false -p teaching 0.3 -p compile true -p epochs 4 -p batch_size 128 \
		-p learning_rate 0.0002 -p weight_decay 0.1 -p worn 0.3 -p zoom 0.12 -p head_views 1 -p test_crops wide -p output runs/adapted)
	@$(call report,03_finetune,finetune_settled,utkface lap2016,$(SETTLE) -p model runs/adapted/model.safetensors -p output runs/settled)
	@$(call report,03_finetune,finetune_averaged,utkface lap2016,$(SETTLE) -p model runs/settled/model.safetensors -p seed 1 \
		-p average_with runs/settled/model.safetensors -p output runs/averaged)
	cp runs/default/model.safetensors $(SHIPPED)/default.safetensors
	cp runs/averaged/model.safetensors $(SHIPPED)/accurate.safetensors

reports: $(INSTALLED)  # every other report; SPEED and ABLATIONS add parameters to those two
	@cd "$${MMCL_DATA:-data}"
	@$(call report,04_morph2,morph2,morph2)
	@$(call report,05_adience,adience,adience)
	@$(call report,05_adience,adience_accurate,adience,-p model accurate)
	@$(call report,06_lap2016,lap2016,lap2016)
	@$(call report,06_lap2016,lap2016_accurate,lap2016,-p model accurate)
	@$(call report,07_utkface,utkface,utkface)
	@$(call report,07_utkface,utkface_accurate,utkface,-p model accurate)
	@$(call report,08_ablations,ablations,utkface,-p rerun all $(ABLATIONS))
	@$(call report,09_genet,genet,orl yaleb pie)
	@$(if $(SPEED),$(call report,10_speed,speed,,$(SPEED)),echo "No peers in SPEED: speed is skipped.")
	@$(call report,11_scorecard,scorecard)

$(INSTALLED): pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[notebooks,test]'
	touch $@
