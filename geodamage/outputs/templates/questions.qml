{% from "symbols.qml" import line %}
{# Nothing tells what the model thinks of a sampled outline. A site over one would, so they start unticked. #}
{% set rules = [
  ("Sample, to answer", "\"collapsed\" IS NULL AND \"purpose\" = 'sample'", line("#000000", 0.9) + line("#ffe600", 0.5)),
  ("Possible site, to answer after the sample", "\"collapsed\" IS NULL AND \"purpose\" = 'site'", line("#000000", 0.9) + line("#ffe600", 0.5, "dash")),
  ("Answered", "\"collapsed\" IS NOT NULL", line("#ffffff", 0.25, "dot")),
] %}
<!DOCTYPE qgis PUBLIC 'http://mrcc.com/qgis.dtd' 'SYSTEM'>
<qgis version="3.22.0" styleCategories="AllStyleCategories" readOnly="0">
  <renderer-v2 type="RuleRenderer">
    <rules key="root">
      {% for label, filter, _ in rules %}
      <rule key="rule{{ loop.index0 }}" symbol="{{ loop.index0 }}" label="{{ label }}" filter="{{ filter }}" checkstate="{{ ("'site'" not in filter)|int }}"/>
      {% endfor %}
    </rules>
    <symbols>
      {% for _, _, symbol in rules %}
      <symbol name="{{ loop.index0 }}" type="fill" alpha="1">{{ symbol }}</symbol>
      {% endfor %}
    </symbols>
  </renderer-v2>
  <aliases>
    {% for field, alias in dict(aliases, collapsed="Collapsed buildings centred inside").items() %}
    <alias field="{{ field }}" name="{{ alias }}" index="{{ loop.index }}"/>
    {% endfor %}
  </aliases>
  <fieldConfiguration>
    <field name="collapsed">
      <editWidget type="ValueMap">
        <config>
          <Option type="Map">
            <Option type="List" name="map">
              {# The first value is QGIS's own name for NULL. #}
              <Option type="Map"><Option type="QString" name="Not answered" value="{2839923C-8B7D-419E-B84B-CA2FE9B80EC7}"/></Option>
              <Option type="Map"><Option type="QString" name="Cannot tell" value="-1"/></Option>
              {% for count in range(21) %}
              <Option type="Map"><Option type="QString" name="{{ count }}" value="{{ count }}"/></Option>
              {% endfor %}
            </Option>
          </Option>
        </config>
      </editWidget>
    </field>
    {% for field in ("fid", "collapsed_before", "edited_by", "edited_at") %}
    <field name="{{ field }}"><editWidget type="Hidden"><config/></editWidget></field>
    {% endfor %}
  </fieldConfiguration>
  <defaults>
    <default field="edited_by" expression="@user_account_name" applyOnUpdate="1"/>
    <default field="edited_at" expression="to_string(epoch(now()))" applyOnUpdate="1"/>
  </defaults>
  <editable>
    {% for field in aliases %}
    <field name="{{ field }}" editable="{{ (field == 'collapsed')|int }}"/>
    {% endfor %}
  </editable>
  <previewExpression>"question_id"</previewExpression>
</qgis>
